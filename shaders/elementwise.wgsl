// An elementwise kernel is its store hook and nothing else.

fn each(i: u32) {
    #if vectors
    store_4(4u * i);
    #else
    store(i);
    #end
}
