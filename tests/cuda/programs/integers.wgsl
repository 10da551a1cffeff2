const LEAST = -2147483647 - 1;
const MOST = 2147483647;

@compute @workgroup_size(1)
fn main() {
    check_i(i(MOST) + 1, LEAST);
    check_b(!(i(MOST) + 1 > i(MOST)));
    check_i(i(LEAST) - 1, MOST);
    check_i(i(65536) * i(65537), 65536);
    check_i(-i(LEAST), LEAST);
    check_i(abs(i(LEAST)), LEAST);
    check_i(abs(i(-3)), 3);
    check_u(u(0) - 1u, 0xffffffffu);

    check_i(i(-7) / 2, -3);
    check_i(i(-7) % 2, -1);
    check_i(i(7) / i(0), 7);
    check_i(i(7) % i(0), 0);
    check_i(i(LEAST) / i(-1), LEAST);
    check_i(i(LEAST) % i(-1), 0);
    check_u(u(7) / u(0), 7u);
    check_u(u(7) % u(0), 0u);
    check_b(all(vec3(u(8), 9, 10) / vec3(2u, u(0), 5) == vec3(4u, 9, 2)));

    check_u(u(1) << u(33), 2u);
    check_u(u(8) >> u(34), 2u);
    check_i(i(-8) >> u(33), -4);
    check_i(i(-1) << u(31), LEAST);
    check_u(~u(5) & 15u | 16u, 26u);
    check_b((u(1) == 1u) & (u(1) == 2u) == false);

    check_i(min(i(-1), 2), -1);
    check_u(max(u(0xffffffff), 2u), 0xffffffffu);
    check_i(clamp(i(9), -2, 4), 4);
    check_i(sign(i(-9)), -1);
    check_i(dot(vec3(i(MOST), 2, 3), vec3(2, 1, 1)), 3);
    check_i(dot4I8Packed(u(0x01ff0203), 0x02020202u), 10);
    check_u(dot4U8Packed(u(0x01ff0203), 0x02020202u), 522u);

    check_u(countOneBits(u(0xf0f1)), 9u);
    check_u(countLeadingZeros(u(0)), 32u);
    check_i(countLeadingZeros(i(-1)), 0);
    check_u(countTrailingZeros(u(0)), 32u);
    check_u(countTrailingZeros(u(40)), 3u);
    check_u(reverseBits(u(6)), 0x60000000u);
    check_u(firstLeadingBit(u(0)), 0xffffffffu);
    check_u(firstLeadingBit(u(40)), 5u);
    check_i(firstLeadingBit(i(-1)), -1);
    check_i(firstLeadingBit(i(-9)), 3);
    check_u(firstTrailingBit(u(0)), 0xffffffffu);
    check_i(firstTrailingBit(i(-8)), 3);
    check_u(extractBits(u(0xabcd1234), u(8), 8u), 0x12u);
    check_i(extractBits(i(0xf00), u(8), 4u), -1);
    check_u(extractBits(u(0xabcd1234), u(28), u(9)), 0xau);
    check_u(extractBits(u(0xabcd1234), u(40), u(9)), 0u);
    check_u(insertBits(u(0xffffffff), 0u, u(4), 8u), 0xfffff00fu);
    check_u(insertBits(u(0), 0xffu, u(28), u(8)), 0xf0000000u);

    check_i(i32(f(-2.9)), -2);
    check_i(i32(f(1e20)), 2147483520);
    check_i(i32(f(-1e20)), LEAST);
    check_u(u32(f(-5.0)), 0u);
    check_u(u32(f(1e20)), 4294967040u);
    check_u(u32(i(-1)), 0xffffffffu);
    check_f(f32(u(0xffffffff)), 4294967296.0);
    check_b(bool(f(0.5)) && !bool(i(0)));
    check_f(f32(u(2) == 2u), 1.0);
    check_b(all(bitcast<vec2<i32>>(vec2(f(1.0), -2.0)) == vec2(0x3f800000, -0x40000000)));

    check_u(pack4xI8(vec4(i(-1), 2, 300, -128)), 0x802c02ffu);
    check_u(pack4xU8(vec4(u(1), 2, 300, 4)), 0x042c0201u);
    check_u(pack4xI8Clamp(vec4(i(-200), 2, 300, -1)), 0xff7f0280u);
    check_u(pack4xU8Clamp(vec4(u(1), 2, 300, 4)), 0x04ff0201u);
    check_b(all(unpack4xI8(u(0x802c02ff)) == vec4(-1, 2, 44, -128)));
    check_b(all(unpack4xU8(u(0x802c02ff)) == vec4(255u, 2, 44, 128)));
}
