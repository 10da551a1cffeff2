// The logarithm of the gamma function, and its derivative. Below zero, both are reflected from 1 - x.

// log(gamma(2 + t)) for |t| up to a half. The k-th coefficient of its Taylor series is (-1)^k (zeta(k) - 1) / k.
fn lgamma_near_two(t: f32) -> f32 {
    let tail = 0.000509669525 + t * (-0.000223154758 + t * (9.94575128e-05 + t * -4.49262367e-05));
    let middle = -0.00738555103 + t * (0.00289051033 + t * (-0.00119275391 + t * tail));
    return t * (0.422784335 + t * (0.322467033 + t * (-0.0673523011 + t * (0.0205808084 + t * middle))));
}

// A small x takes whole steps to within a half of 2, and a large one Stirling's series.
fn lgamma_positive(x: f32) -> f32 {
    let whole = round(x);
    let t = settled(x - whole);
    let steps = select(vec4(1.0), t + vec4(2.0, 3.0, 4.0, 5.0), vec4(whole) > vec4(2.0, 3.0, 4.0, 5.0));
    let factor = select(steps.x * steps.y * steps.z * steps.w, select(x, x * (1.0 + x), whole == 0.0), whole < 2.0);
    let logarithm = log_f32(select(x, factor, whole <= 6.0));
    let r = 1.0 / x;
    let far = (x - 0.5) * (logarithm - 1.0) + 0.418938533 + r * (0.0833333333 - r * r * (2.77777778e-3 - r * r * 7.93650794e-4));
    return select(far, lgamma_near_two(t) + select(logarithm, -logarithm, whole < 2.0), whole <= 6.0);
}

fn lgamma_f32(x: f32) -> f32 {
    let is_reflected = x < 0.0;
    let direct = lgamma_positive(select(abs(x), 1.0 - x, is_reflected));
    let reflected = 1.14472989 - log_f32(abs(sin_f32(3.14159265 * settled(x - round(x))))) - direct;
    let is_pole = x <= 0.0 && x == round(x);
    return keep_nan(x, select(select(direct, reflected, is_reflected), infinity(), is_pole || is_infinite(x)));
}

// Six steps up bring any x to where the asymptotic series holds.
fn digamma_positive(x: f32) -> f32 {
    let steps = 1.0 / (x + vec3(0.0, 1.0, 2.0)) + 1.0 / (x + vec3(3.0, 4.0, 5.0));
    let r = 1.0 / (x + 6.0);
    let z = r * r;
    return log_f32(x + 6.0) - 0.5 * r - z * (0.0833333333 - z * (8.33333333e-3 - z * 3.96825397e-3)) - steps.x - steps.y - steps.z;
}

fn digamma_f32(x: f32) -> f32 {
    let is_reflected = x < 0.0;
    let direct = digamma_positive(select(abs(x), 1.0 - x, is_reflected));
    let reflected = select(direct - 3.14159265 / tan_f32(3.14159265 * settled(x - round(x))), nan(), x == round(x));
    let at_zero = copysign_f32(infinity(), neg_f32(x));
    return keep_nan(x, select(select(direct, reflected, is_reflected), at_zero, magnitude_bits(x) == 0u));
}
