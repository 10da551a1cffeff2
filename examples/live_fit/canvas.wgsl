// Fills the viewport with a square picture that lies in a tensor, as three sRGB floats for each pixel.

override side: u32;

@group(0) @binding(0) var<storage, read> pixels: array<f32>;

struct Corner {
    @builtin(position) position: vec4<f32>,
    @location(0) place: vec2<f32>,
}

@vertex
fn corner(@builtin(vertex_index) index: u32) -> Corner {
    let place = vec2(f32(index & 1u), f32(index >> 1u)) * 2.0;
    return Corner(vec4(2.0 * place.x - 1.0, 1.0 - 2.0 * place.y, 0.0, 1.0), place);
}

@fragment
fn colour(corner: Corner) -> @location(0) vec4<f32> {
    let pixel = min(vec2<u32>(corner.place * f32(side)), vec2(side - 1u));
    let first = 3u * (pixel.y * side + pixel.x);
    return vec4(pixels[first], pixels[first + 1u], pixels[first + 2u], 1.0);
}
