// An invocation transposes a block of four channels by four pixels. Neighbours take a run of the channels' quads, and then
// the next pixels, so that both their loads and their stores lie together.
#flags by_four

fn pixels(image: u32, channel: u32, first: u32) -> vec4<f32> {
    let start = (image * $channels + min(channel, $channels - 1u)) * $plane;
    #if by_four
    let four = load0_4(start + first);
    #else
    let at = start + min(first + vec4(0u, 1u, 2u, 3u), vec4($plane - 1u));
    let four = vec4(load0(at.x), load0(at.y), load0(at.z), load0(at.w));
    #end
    return select(vec4(0.0), four, channel < $channels);
}

fn each(i: u32) {
    let first = i / $run % $blocks * 4u;
    let rest = i / $run / $blocks;
    let quad = rest % $runs * $run + i % $run;
    let image = rest / $runs;
    #for c in 0..4
    let channel{c} = pixels(image, 4u * quad + {c}u, first);
    #end
    #for p in 0..4
    if quad < $quads && first + {p}u < $plane {
        let channels = vec4(channel0[{p}], channel1[{p}], channel2[{p}], channel3[{p}]);
        store_4(4u * ((image * $plane + first + {p}u) * $quads + quad), channels);
    }
    #end
}
