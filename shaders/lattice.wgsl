// A workgroup takes one lattice, a step at a time. Each state sums the ways to the three states from which it can be reached,
// which the step before has left in the result.

// The logarithm of the ways to a state before step number `time`.
fn before(path: u32, time: u32, state: u32) -> f32 {
    if time == 0u {
        return load1(path * $states + state);
    }
    return $read((path * $steps + time - 1u) * $states + state);
}

fn advance(path: u32, time: u32, state: u32) {
    var ways = before(path, time, state);
    if state >= 1u {
        ways = logaddexp_f32(ways, before(path, time, state - 1u));
    }
    if state >= 2u && load2(path * $states + state) != 0 {
        ways = logaddexp_f32(ways, before(path, time, state - 2u));
    }
    let here = (path * $steps + time) * $states + state;
    $write(here, ways + load0(here));
}

@compute @workgroup_size($workgroup)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let path = workgroup_number(id);
    for (var time = 0u; time < $steps; time++) {
        // Every invocation takes as many turns, or FXC would refuse the barrier.
        for (var first = 0u; first < $states; first += $workgroup) {
            if path < $paths && first + local < $states {
                advance(path, time, first + local);
            }
        }
        storageBarrier();
    }
}
