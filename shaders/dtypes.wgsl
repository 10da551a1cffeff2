// The small dtypes: between their bits, in the low end of a word, and the f32 or i32 in which kernels hold them.

fn unpack_bool(bits: u32) -> i32 { return i32(bits); }
fn pack_bool(x: i32) -> u32 { return u32(x != 0); }
fn unpack_u8(bits: u32) -> i32 { return i32(bits); }
fn pack_u8(x: i32) -> u32 { return u32(x) & 255u; }
fn unpack_i8(bits: u32) -> i32 { return bitcast<i32>(bits << 24u) >> 24u; }
fn pack_i8(x: i32) -> u32 { return pack_u8(x); }

// Drops the low `shift` bits, rounding to the nearest and ties to even.
fn shift_rounding(bits: u32, shift: u32) -> u32 {
    return (bits + (1u << (shift - 1u)) - 1u + ((bits >> shift) & 1u)) >> shift;
}

fn unpack_bf16(bits: u32) -> f32 { return bitcast<f32>(bits << 16u); }
fn pack_bf16(x: f32) -> u32 { return select(shift_rounding(bitcast<u32>(x), 16u), 0x7fc0u, is_nan(x)); }

// WGSL's own f16 conversions leave rounding, overflow and subnormals to the driver, so these work on the bits.
// They serve a device without `f16`, and are what the conversions of any other are tried against.
fn unpack_f16(bits: u32) -> f32 {
    let magnitude = bits & 0x7fffu;
    let rebias = select(112u, 224u, magnitude >= 0x7c00u) << 23u;
    let subnormal = bitcast<u32>(f32(magnitude) * 0x1p-24f);
    return bitcast<f32>(select((magnitude << 13u) + rebias, subnormal, magnitude < 0x400u) | ((bits >> 15u) << 31u));
}

fn pack_f16(x: f32) -> u32 {
    let magnitude = bitcast<u32>(x) & 0x7fffffffu;
    let exponent = magnitude >> 23u;
    let normal = min(shift_rounding(magnitude - (112u << 23u), 13u), 0x7c00u);
    let subnormal = shift_rounding((magnitude & 0x7fffffu) | 0x800000u, clamp(126u - exponent, 14u, 25u));
    let bits = select(select(normal, subnormal, exponent < 113u), 0x7e00u, is_nan(x));
    return bits | ((bitcast<u32>(x) >> 31u) << 15u);
}

// The nearest number of a small dtype, as an op's result that stays in a register must be.
fn round_to_bf16(x: f32) -> f32 { return unpack_bf16(opaque(pack_bf16(x))); }

// For the dtype that `f16` stands for. Mesa 26 drops a conversion that is undone at once, so something must come between.
fn round_to_half(x: f32) -> f32 { return settled(f32(f16(x) * f16(settled(1.0)))); }

// Adding a large power of two drops the bits that an f16 of this size lacks.
fn round_to_f16(x: f32) -> f32 {
    let bits = magnitude_bits(x);
    let shifter = from_bits(clamp(bits & 0x7f800000u, 0x38800000u, 0x47000000u) + (13u << 23u));
    let rounded = bitcast<u32>(settled(from_bits(bits) + shifter) - shifter);
    return from_bits(opaque(select(rounded, max(bits, 0x7f800000u), bits >= 0x477ff000u) | (bitcast<u32>(x) ^ bits)));
}
