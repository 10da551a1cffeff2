// Word `n` of the buffer starts out as `n`.

struct Inner { a: u32, b: vec2<u32> }

struct Outer {
    lone: u32,
    three: vec3<u32>,
    tucked: u32,
    far: u32,
    @size(20) wide: u32,
    @align(16) inner: Inner,
    threes: array<vec3<u32>, 2>,
    columns: mat2x3<f32>,
    last: u32,
}

struct Data { head: Outer, count: u32, tail: array<Outer> }

@group(0) @binding(2) var<storage, read_write> data: Data;

@compute @workgroup_size(1)
fn main() {
    check_u(data.head.three.x, 4u);
    check_u(data.head.tucked, 7u);
    check_u(data.head.far, 8u);
    check_u(data.head.wide, 9u);
    check_u(data.head.inner.a, 16u);
    check_u(data.head.inner.b.y, 19u);
    check_u(data.head.threes[u(1)].z, 26u);
    check_u(bitcast<u32>(data.head.columns[u(1)].y), 33u);
    check_u(data.head.last, 36u);
    check_u(data.count, 40u);
    check_u(data.tail[u(1)].lone, 84u);
    check_u(data.tail[2].inner.a, 140u);
    check_u(arrayLength(&data.tail), 24u);

    data.head.three = vec3(u(0));
    check_u(data.head.tucked, 7u);
    let whole = data.tail[u(0)];
    data.tail[3] = Outer(1, vec3(2), 3, 4, 5, whole.inner, array(vec3(6), whole.three), whole.columns, 7);
    check_u(data.tail[3].wide + data.tail[3].inner.b.x + data.tail[3].threes[1].y + data.tail[3].last, 123u);
    check_u(data.tail[4].lone, 204u);
    data.tail[u(1000000)].lone = 1u;
    check_u(data.count, 40u);
}
