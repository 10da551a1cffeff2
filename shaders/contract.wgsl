// What the forms and schedules of a contraction share.
//
// A form presents two operands as matrices, `a` with `$a_count` rows and `b` with `$b_count` columns. It defines:
//   begin(batch) -> u32      selects one product of the batch, and returns the length of its sums
//   radices()                a step `k` has three digits, such as a channel, a row and a column. These count the last two
//   a_outer(m), a_move(k)    two cursors, whose sum locates a[m, k], from k's digits; likewise b_outer(n) and b_move(k)
//   a_inside(cursor)         false where the element is padding; likewise b_inside
//   destination(m, n)        the result's index for that output, or NOWHERE
// Splitting a location in two lets a schedule work each half out once, outside its inner loop. With digits it can
// walk along the sum without dividing. Sums are `$T`, and factors `$F`.
#flags floats has_digits store_quads *_quads *_quads_depth *_quads_outer

// A position in the operand, and for an image its row and column. All three wrap around below zero.
alias Cursor = vec3<u32>;

alias Digits = vec3<u32>;

const NOWHERE = 0xffffffffu;

// Tiles are taken in bands of this many rows, down each column in turn, so that those in flight share operands in
// cache.
const BAND = 8u;

// One tile of one part of the sums.
struct Job {
    a_first: u32,
    b_first: u32,
    k_first: u32,
    k_end: u32,
    // Where its part's sums start in the result.
    base: u32,
    // False for the few jobs that only fill up the grid.
    needed: bool,
}

fn take_job(number: u32) -> Job {
    let product = number / ($a_tiles * $b_tiles);
    let tile = number - product * ($a_tiles * $b_tiles);
    let band = tile / (BAND * $b_tiles) * BAND;
    let within = tile - band * $b_tiles;
    let height = min(BAND, $a_tiles - band);
    let column = within / height;
    let row = band + within - column * height;
    let part = product / $batch;
    let depth = begin(product % $batch);
    let k_first = part * $part_depth;
    let k_end = min(k_first + $part_depth, depth);
    return Job(row * $a_tile, column * $b_tile, k_first, k_end, part * $results, part < $parts);
}

#if has_digits
fn digits_of(k: u32) -> Digits {
    let rest = k / radices().y;
    let first = rest / radices().x;
    return Digits(first, rest - first * radices().x, k - rest * radices().y);
}

fn add_digits(a: Digits, b: Digits) -> Digits {
    let last = a.z + b.z;
    let middle = a.y + b.y + u32(last >= radices().y);
    // A difference below zero wraps around, and so is not the minimum.
    return Digits(a.x + b.x + u32(middle >= radices().x), min(middle, middle - radices().x), min(last, last - radices().y));
}
#else
fn digits_of(k: u32) -> Digits { return Digits(k, 0u, 0u); }
fn add_digits(a: Digits, b: Digits) -> Digits { return Digits(a.x + b.x, 0u, 0u); }
#end

// A step of a sum is this for integers, and `fma` for floats: a product and a sum might be fused in one candidate and
// not in another.
fn add_product(x: $T, y: $T, sum: $T) -> $T { return x * y + sum; }

#if floats
fn add_products(x: f32, y: vec4<f32>, sums: vec4<f32>) -> vec4<f32> { return fma(vec4(x), y, sums); }
#else
fn add_products(x: i32, y: vec4<i32>, sums: vec4<i32>) -> vec4<i32> { return x * y + sums; }
#end

// A block of four rows by four columns.
alias Block = array<vec4<$F>, 4>;

fn transposed(x: Block) -> Block {
    return Block(
        #for i in 0..4
        vec4(x[0][{i}], x[1][{i}], x[2][{i}], x[3][{i}]),
        #end
    );
}

#for s in a b
// A row or column past the edge reads the last one instead. Its outputs are never stored.
fn {s}_cursor(index: u32) -> Cursor {
    #if {s}_quads_outer
    return {s}_outer(min(index, ${s}_count - 4u));
    #else
    return {s}_outer(min(index, ${s}_count - 1u));
    #end
}

fn {s}_step(k: u32) -> Cursor { return {s}_move(digits_of(k)); }

// Padding reads the operand's first element instead.
fn {s}_position(c: Cursor) -> u32 { return select(0u, c.x, {s}_inside(c)); }

#if {s}_quads
fn {s}_four(c: Cursor) -> vec4<$F> { return select(vec4<$F>(), vec4<$F>(${s}_read({s}_position(c))), {s}_inside(c)); }
#else
fn {s}_load(i: u32) -> $F { return $F(${s}_read(i)); }
fn {s}_one(c: Cursor) -> $F { return select($F(), {s}_load({s}_position(c)), {s}_inside(c)); }
#end
#end

#if store_quads
fn put_four(job: Job, m: u32, n: u32, x: vec4<$T>) {
    if m < $a_count && n < $b_count {
        store_4(job.base + destination(m, n), x);
    }
}
#else
fn put(job: Job, m: u32, n: u32, x: $T) {
    let index = destination(m, n);
    if m < $a_count && n < $b_count && index != NOWHERE {
        store(job.base + index, x);
    }
}

fn put_four(job: Job, m: u32, n: u32, x: vec4<$T>) {
    var rest = x;
    for (var lane = 0u; lane < 4u; lane++) {
        put(job, m, n + lane, rest.x);
        rest = rest.yzwx;
    }
}
#end
