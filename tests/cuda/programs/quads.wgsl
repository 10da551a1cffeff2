@compute @workgroup_size(40)
fn main(@builtin(subgroup_invocation_id) lane: u32) {
    check_u(quadBroadcast(u(lane), 2u), lane / 4u * 4u + 2u);
    check_u(quadSwapX(u(lane)), lane ^ 1u);
    check_u(quadSwapY(u(lane)), lane ^ 2u);
    check_u(quadSwapDiagonal(u(lane)), lane ^ 3u);
}
