// A batched matrix product of strided operands.

var<private> product: u32;

fn begin(batch: u32) -> u32 {
    product = batch;
    return $depth;
}

#for s in a b
fn {s}_outer(index: u32) -> Cursor {
    var position = ${s}_offset + index * ${s}_outer_stride;
    var rest = product;
    #for d in 0..${s}_batch_rank
    position += rest % ${s}_batch_size_{d} * ${s}_batch_stride_{d};
    rest /= ${s}_batch_size_{d};
    #end
    return Cursor(position, 0u, 0u);
}

fn {s}_move(k: Digits) -> Cursor { return Cursor(k.x * ${s}_depth_stride, 0u, 0u); }
fn {s}_inside(c: Cursor) -> bool { return true; }
#end

fn destination(m: u32, n: u32) -> u32 { return (product * $a_count + m) * $b_count + n; }
