//! The elementwise primitives, with all that the rest of the code knows about each.
//!
//! A primitive is a row here, and a function `{name}_f32`, `{name}_i32` or `{name}_i64` in one of the library files in
//! `shaders/`, such as `math.wgsl`. The type of its first operand picks among them.

use self::Autocast::{F32, Own};
use self::Cost::{Absent, Looping, Straight};
use self::Exactness::{Exact, Rounds};
use crate::dtype::DType;

/// Roughly, the instructions that one of a primitive's functions takes. Fusion weighs it against storing a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cost {
    /// The primitive isn't defined for this type.
    Absent,
    Straight(usize),
    /// It has a loop of up to 32 turns, which count towards an invocation's limit.
    Looping(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exactness {
    /// A floating-point result is an operand or zero, at most with another sign. So every kernel gets the same bits.
    Exact,
    Rounds,
}

/// The dtype that the op of the same name computes in under `autocast`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Autocast {
    Own,
    F32,
}

struct Row {
    name: &'static str,
    on_floats: Cost,
    on_integers: Cost,
    on_i64: Cost,
    exactness: Exactness,
    autocast: Autocast,
}

macro_rules! primitives {
    ($($primitive:ident: $name:literal, $on_floats:expr, $on_integers:expr, $on_i64:expr, $exactness:expr, $autocast:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Primitive {
            $($primitive,)*
        }

        const TABLE: &[Row] = &[$(
            Row {
                name: $name,
                on_floats: $on_floats,
                on_integers: $on_integers,
                on_i64: $on_i64,
                exactness: $exactness,
                autocast: $autocast,
            },
        )*];

        #[cfg(test)]
        pub(crate) const PRIMITIVES: &[Primitive] = &[$(Primitive::$primitive,)*];
    };
}

primitives! {
    //           name            on floats      on integers    on i64         result   autocast
    Add:         "add",          Straight(1),   Straight(1),   Straight(3),   Rounds,  Own;
    Sub:         "sub",          Straight(1),   Straight(1),   Straight(3),   Rounds,  Own;
    Mul:         "mul",          Straight(1),   Straight(1),   Straight(22),  Rounds,  Own;
    Div:         "div",          Straight(1),   Absent,        Absent,        Rounds,  Own;
    Neg:         "neg",          Straight(2),   Straight(1),   Straight(3),   Exact,   Own;
    Abs:         "abs",          Straight(1),   Straight(1),   Straight(6),   Exact,   Own;
    Sign:        "sign",         Straight(6),   Straight(1),   Straight(4),   Rounds,  Own;
    Floor:       "floor",        Straight(1),   Absent,        Absent,        Rounds,  Own;
    Ceil:        "ceil",         Straight(1),   Absent,        Absent,        Rounds,  Own;
    Round:       "round",        Straight(1),   Absent,        Absent,        Rounds,  Own;
    Trunc:       "trunc",        Straight(1),   Absent,        Absent,        Rounds,  Own;
    Reciprocal:  "reciprocal",   Straight(1),   Absent,        Absent,        Rounds,  F32;
    Sqrt:        "sqrt",         Straight(6),   Absent,        Absent,        Rounds,  Own;
    Rsqrt:       "rsqrt",        Straight(6),   Absent,        Absent,        Rounds,  F32;
    FloorDivide: "floor_divide", Looping(27),   Straight(4),   Looping(60),   Rounds,  Own;
    Remainder:   "remainder",    Looping(25),   Straight(6),   Looping(60),   Rounds,  Own;
    Fmod:        "fmod",         Looping(21),   Straight(8),   Looping(60),   Rounds,  Own;
    BitAnd:      "bitwise_and",  Absent,        Straight(1),   Straight(2),   Rounds,  Own;
    BitOr:       "bitwise_or",   Absent,        Straight(1),   Straight(2),   Rounds,  Own;
    BitXor:      "bitwise_xor",  Absent,        Straight(1),   Straight(2),   Rounds,  Own;
    ShiftLeft:   "shift_left",   Absent,        Straight(3),   Straight(10),  Rounds,  Own;
    ShiftRight:  "shift_right",  Absent,        Straight(2),   Straight(10),  Rounds,  Own;
    JoinWords:   "join_words",   Absent,        Straight(0),   Absent,        Rounds,  Own;
    CopySign:    "copysign",     Straight(3),   Absent,        Absent,        Exact,   Own;
    Eq:          "eq",           Straight(4),   Straight(1),   Straight(3),   Rounds,  Own;
    Ne:          "ne",           Straight(5),   Straight(1),   Straight(3),   Rounds,  Own;
    Lt:          "lt",           Straight(4),   Straight(1),   Straight(4),   Rounds,  Own;
    Le:          "le",           Straight(4),   Straight(1),   Straight(4),   Rounds,  Own;
    Gt:          "gt",           Straight(5),   Straight(1),   Straight(4),   Rounds,  Own;
    Ge:          "ge",           Straight(5),   Straight(1),   Straight(4),   Rounds,  Own;
    IsNan:       "isnan",        Straight(3),   Absent,        Absent,        Rounds,  Own;
    IsInf:       "isinf",        Straight(3),   Absent,        Absent,        Rounds,  Own;
    IsFinite:    "isfinite",     Straight(3),   Absent,        Absent,        Rounds,  Own;
    Choose:      "choose",       Straight(1),   Straight(1),   Straight(2),   Exact,   Own;
    Maximum:     "maximum",      Straight(6),   Straight(1),   Straight(6),   Exact,   Own;
    Minimum:     "minimum",      Straight(6),   Straight(1),   Straight(6),   Exact,   Own;
    Relu:        "relu",         Straight(4),   Straight(1),   Straight(3),   Exact,   Own;
    SortKey:     "sort_key",     Straight(7),   Absent,        Absent,        Rounds,  Own;
    Exp:         "exp",          Straight(17),  Absent,        Absent,        Rounds,  F32;
    Exp2:        "exp2",         Straight(13),  Absent,        Absent,        Rounds,  Own;
    Expm1:       "expm1",        Straight(22),  Absent,        Absent,        Rounds,  F32;
    Log:         "log",          Straight(17),  Absent,        Absent,        Rounds,  F32;
    Log2:        "log2",         Straight(17),  Absent,        Absent,        Rounds,  F32;
    Log10:       "log10",        Straight(17),  Absent,        Absent,        Rounds,  F32;
    Log1p:       "log1p",        Straight(19),  Absent,        Absent,        Rounds,  F32;
    LogAddExp:   "logaddexp",    Straight(45),  Absent,        Absent,        Rounds,  Own;
    Pow:         "pow",          Straight(50),  Looping(4),    Looping(60),   Rounds,  Own;
    Sigmoid:     "sigmoid",      Straight(19),  Absent,        Absent,        Rounds,  Own;
    Tanh:        "tanh",         Straight(14),  Absent,        Absent,        Rounds,  Own;
    Erf:         "erf",          Straight(33),  Absent,        Absent,        Rounds,  Own;
    Erfc:        "erfc",         Straight(33),  Absent,        Absent,        Rounds,  Own;
    Erfinv:      "erfinv",       Straight(59),  Absent,        Absent,        Rounds,  F32;
    Ndtr:        "ndtr",         Straight(26),  Absent,        Absent,        Rounds,  Own;
    Lgamma:      "lgamma",       Straight(130), Absent,        Absent,        Rounds,  F32;
    Digamma:     "digamma",      Straight(110), Absent,        Absent,        Rounds,  F32;
    Sin:         "sin",          Straight(39),  Absent,        Absent,        Rounds,  Own;
    Cos:         "cos",          Straight(39),  Absent,        Absent,        Rounds,  Own;
    Tan:         "tan",          Straight(41),  Absent,        Absent,        Rounds,  F32;
    Asin:        "asin",         Straight(26),  Absent,        Absent,        Rounds,  F32;
    Acos:        "acos",         Straight(26),  Absent,        Absent,        Rounds,  F32;
    Atan:        "atan",         Straight(22),  Absent,        Absent,        Rounds,  Own;
    Atan2:       "atan2",        Straight(21),  Absent,        Absent,        Rounds,  Own;
    Hypot:       "hypot",        Straight(16),  Absent,        Absent,        Rounds,  Own;
    Sinh:        "sinh",         Straight(24),  Absent,        Absent,        Rounds,  F32;
    Cosh:        "cosh",         Straight(18),  Absent,        Absent,        Rounds,  F32;
    Asinh:       "asinh",        Straight(45),  Absent,        Absent,        Rounds,  Own;
    Acosh:       "acosh",        Straight(45),  Absent,        Absent,        Rounds,  Own;
    Atanh:       "atanh",        Straight(23),  Absent,        Absent,        Rounds,  Own;
    Uniform:     "uniform",      Absent,        Straight(18),  Absent,        Rounds,  Own;
    Normal:      "normal",       Absent,        Straight(73),  Absent,        Rounds,  Own;
    Integer:     "integer",      Absent,        Straight(20),  Absent,        Rounds,  Own;
    Exponential: "exponential",  Absent,        Straight(38),  Absent,        Rounds,  Own;
}

impl Primitive {
    fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// With a first operand of `dtype`.
    pub fn cost(self, dtype: DType) -> Cost {
        match dtype.wide() {
            DType::F32 => self.row().on_floats,
            DType::I64 => self.row().on_i64,
            _ => self.row().on_integers,
        }
    }

    pub fn exactness(self) -> Exactness {
        self.row().exactness
    }

    pub fn autocast(self) -> Autocast {
        self.row().autocast
    }
}

impl Cost {
    pub fn instructions(self) -> usize {
        match self {
            Absent => 0,
            Straight(instructions) | Looping(instructions) => instructions,
        }
    }
}
