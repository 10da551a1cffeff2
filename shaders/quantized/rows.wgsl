// Rows of a quantized matrix as floats: four weights an invocation.
#flags by_one

fn each(i: u32) {
    let number = i / $row_quads;
    let row = min(u32(load0(number)), $last_row);
    let quad = weight_quad(4u * (row * $row_quads + i - number * $row_quads));
    #if by_one
    #for lane in 0..4
    store(4u * i + {lane}u, quad[{lane}]);
    #end
    #else
    store_4(4u * i, quad);
    #end
}
