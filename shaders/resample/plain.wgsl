// One element an invocation, for any filter. The transpose searches for the outputs that read an input.
#flags fixed_taps split transposed

#if transposed
// The first output whose last tap (or, with `leading`, whose first tap) is at or after input `i`.
fn first_reaching(axis: Axis, i: i32, leading: bool) -> i32 {
    let guess = i32(min(f32(i) * axis.inverse, f32(axis.output)));
    var low = clamp(guess - axis.margin, 0, axis.output);
    var high = min(guess + axis.margin, axis.output);
    while low < high {
        let middle = low + (high - low) / 2;
        let t = taps(axis, middle);
        if tap(axis, t, select(t.count - 1, 0, leading)) < i {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

// The weight of input `i` in output `o`, which reads it.
fn influence(axis: Axis, o: i32, i: i32) -> f32 {
    let t = taps(axis, o);
    #if fixed_taps
    var sum = 0.0;
    #for j in 0..$taps
    sum += select(0.0, weight(axis, t, {j}), tap(axis, t, {j}) == i);
    #end
    return sum;
    #else
    return weight(axis, t, i - t.first) * normaliser(axis, t);
    #end
}
#end

fn each(i: u32) {
    #if split
    let element = i % $results;
    #else
    let element = i;
    #end
    var cells = 1u;
    #for d in 0..$axes
    let axis{d} = axis_{d}();
    #if transposed
    let extent{d} = $input_{d};
    #else
    let extent{d} = $output_{d};
    #end
    cells *= extent{d};
    #end
    let base = element / $inner / cells * $plane + element % $inner;
    var cell = element / $inner % cells;

    #for d in 0..$axes
    cells /= extent{d};
    let at{d} = i32(cell / cells);
    cell %= cells;
    #if transposed
    var terms{d} = vec2(first_reaching(axis{d}, at{d}, false), first_reaching(axis{d}, at{d} + 1, true));
    #else
    let taps{d} = taps(axis{d}, at{d});
    let normaliser{d} = normaliser(axis{d}, taps{d});
    var terms{d} = vec2(0, taps{d}.count);
    #end
    #end
    #if split
    terms0.x += i32(i / $results * $part_terms);
    terms0.y = min(terms0.y, terms0.x + i32($part_terms));
    #end

    var sum = 0.0;
    #for d in 0..$axes
    for (var j{d} = terms{d}.x; j{d} < terms{d}.y; j{d}++) {
        #if transposed
        let weight{d} = influence(axis{d}, j{d}, at{d});
        let position{d} = u32(j{d}) * $pitch_{d};
        #else
        let weight{d} = weight(axis{d}, taps{d}, j{d}) * normaliser{d};
        let position{d} = u32(tap(axis{d}, taps{d}, j{d})) * $pitch_{d};
        #end
    #end
        var product = 1.0;
        var position = base;
        #for d in 0..$axes
        product *= weight{d};
        position += position{d};
        #end
        sum += product * load0(position);
    #for d in 0..$axes
    }
    #end
    store(i, sum);
}
