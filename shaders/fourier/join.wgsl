// One pass of a Fourier transform. A row holds transforms of length `$done`, and `$radix` of them become one.
//
// An invocation takes the numbers at one place `k` of each, which lie a `$radix`-th of the row apart. It rotates number `r`
// by `k r` steps of the longer transform, and takes a transform of length `$radix` of them in registers. That is split in turn:
// `$outer` transforms of length `$inner`, and then `$inner` of length `$outer`. With `pairs` it does two neighbouring places
// at once, so that loads and stores are quads.
#flags first pairs

const UNITS = array(
    #for r in 0..$radix
    vec2<f32>(cos(TURN * {r}.0 / $radix_number), sin(TURN * {r}.0 / $radix_number)),
    #end
);

// `x` times `unit`, which lies `steps` of `$radix` round the circle. Those are constants, so a quarter turn costs nothing.
fn rotated(x: Two, steps: u32, unit: vec2<f32>) -> Two {
    let quarters = 4u * steps / $radix;
    let upright = select(x, $sense * times_i(x), quarters % 2u == 1u);
    return select(times(x, unit.xyxy), select(upright, -upright, quarters % 4u >= 2u), 4u * steps % $radix == 0u);
}

#if pairs
fn get_two(place: u32) -> Two { return load0_4(2u * place); }
fn put_two(place: u32, x: Two) { store_4(2u * place, x); }
#else
fn get_two(place: u32) -> Two { return vec4(load0(2u * place), load0(2u * place + 1u), 0.0, 0.0); }

fn put_two(place: u32, x: Two) {
    store(2u * place, x.x);
    store(2u * place + 1u, x.y);
}
#end

fn each(number: u32) {
    let apart = $len / $radix;
    let j = number * $each % apart;
    let row = number * $each / apart * $len;
    var x: array<Two, $radix>;
    #for r in 0..$radix
    x[{r}] = get_two(row + j + {r}u * apart);
    #end

    #if first
    let start = row + j * $radix;
    #else
    let k = j % $done;
    let start = row + (j - k) * $radix + k;
    // Each power is the product of two of half its size, which keeps the error small.
    var powers: array<Two, $radix>;
    powers[1] = vec4(root(k, $done * $radix), root(k + 1u, $done * $radix));
    #for r in 0..$radix
    if {r}u > 1u {
        powers[{r}] = times(powers[{r} / 2], powers[{r} - {r} / 2]);
    }
    if {r}u > 0u {
        x[{r}] = times(x[{r}], powers[{r}]);
    }
    #end
    #end

    var y: array<Two, $radix>;
    #for b in 0..$outer
    #for c in 0..$inner
    {
        var sum = x[{b}];
        #for a in 0..$inner
        if {a}u > 0u {
            const STEPS = {a}u * {c}u * $outer % $radix;
            sum += rotated(x[{a}u * $outer + {b}u], STEPS, UNITS[STEPS]);
        }
        #end
        y[{b}u * $inner + {c}u] = rotated(sum, {b}u * {c}u, UNITS[{b} * {c}]);
    }
    #end
    #end
    #for c in 0..$inner
    #for d in 0..$outer
    {
        var sum = y[{c}];
        #for b in 0..$outer
        if {b}u > 0u {
            const STEPS = {b}u * {d}u * $inner % $radix;
            sum += rotated(y[{b}u * $inner + {c}u], STEPS, UNITS[STEPS]);
        }
        #end
        x[{d}u * $inner + {c}u] = sum;
    }
    #end
    #end

    #if first
    #if pairs
    // Here each of the two has its results side by side.
    #for r in 0..$half_radix
    put_two(start + 2u * {r}u, vec4(x[2 * {r}].xy, x[2 * {r} + 1].xy));
    put_two(start + $radix + 2u * {r}u, vec4(x[2 * {r}].zw, x[2 * {r} + 1].zw));
    #end
    #else
    #for r in 0..$radix
    put_two(start + {r}u, x[{r}]);
    #end
    #end
    #else
    #for r in 0..$radix
    put_two(start + {r}u * $done, x[{r}]);
    #end
    #end
}
