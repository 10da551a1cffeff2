struct Pair { first: i32, rest: array<vec3<i32>, 2> }

const SQUARES = array(0u, 1u, 4u, 9u);
const CORNERS = array(vec3(1.0, 2.0, 3.0), vec3(4.0, 5.0, 6.0));
override STEP: u32 = 3u;

var<private> calls: u32;
var<private> kept = 7;
var<private> preset = Pair(7, array(vec3(1), vec3(2, 3, 4)));

fn counted(x: bool) -> bool {
    calls++;
    return x;
}

fn twice() -> bool { return counted(true) && counted(true); }

fn swap(a: ptr<function, i32>, b: ptr<private, i32>) {
    let old = *a;
    *a = *b;
    *b = old;
}

// Its names mean something else in C++.
fn float(int: i32) -> i32 {
    switch int {
        case -2147483647 - 1, 1: { return 10; }
        case 2, default: {
            if int == 2 { break; }
            return 20;
        }
        case 3: {}
    }
    return 30;
}

@compute @workgroup_size(1)
fn main() {
    check_b(!(counted(false) && counted(true)) && (counted(true) || counted(true)) && twice());
    check_u(calls, 4u);
    check_i(float(i(1)) + float(i(-2147483647 - 1)) + float(i(2)) + float(i(3)) + float(i(9)), 100);

    var total = 0u;
    for (var k = 0u; k < u(10); k += STEP) {
        var fresh: u32;
        fresh += k;
        if k == 3u { continue; }
        let later = fresh * 2u;
        switch k {
            case 6u: { continue; }
            default: { total += later + 1u; }
        }
    }
    check_u(total, 20u);

    var n = u(0);
    loop {
        let next = n + 2u;
        if n == 2u { continue; }
        for (var inner = 0u; ; inner++) {
            if inner == 2u { break; }
            total++;
        }
        continuing {
            n = next;
            break if next >= 6u;
        }
    }
    check_u(total * 10u + n, 246u);

    var pair: Pair;
    check_i(pair.first + pair.rest[u(1)].z, 0);
    var own = i(1);
    swap(&own, &kept);
    check_i(100 * preset.first + 10 * own + kept, 771);
    // A value is a copy, and a pointer keeps the index that it was made with.
    let before = preset;
    n = u(1);
    let place = &preset.rest[n];
    n = 0u;
    (*place)[u(2)] += 5;
    check_i(before.rest[1].z * 10 + preset.rest[1][u(2)], 49);
    check_i(before.rest[u(1)][u(1)], 3);
    check_u(SQUARES[u(3)] + args.table[u(1)][u(2)], 19u);
    check_f(CORNERS[u(1)].x, 4.0);

    // An index out of range gives some element of the array, or zero, and changes nothing outside it.
    var guarded = array(array(1u, 1u), array(1u, 1u), array(5u, 5u));
    check_b(guarded[1][u(2)] <= 1u && guarded[0][i(-1)] <= 1u);
    guarded[1][u(2)] = 9u;
    check_u(guarded[2][0], 5u);
}
