//! Writes the WGSL hooks through which a template reads its operands and stores its result.
//!
//! `loadK(i)` is element `i` of operand `K`, and `store(i, x)` takes element `i` of the result. `loadK_4` and `store_4`
//! do the same for four elements from a multiple of four. Whatever was fused runs inside them.
//!
//! Fusion must not change a result. So each op's result is rounded to its dtype before another op uses it, and hidden from
//! the driver, which would otherwise regroup the two. Only a product may go straight into a sum, as a fused multiply-add.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::access::{Link, Quad};
use super::binding::Touch;
use super::shader::{Shader, wgsl_type};
use super::{Access, Argument, Expr, Output, Prologue, Step, Term};
use crate::dtype::DType;
use crate::graph::{Dim, Primitive};

/// How many elements a hook handles.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Width {
    One,
    Four,
    /// Four, of which the last few may lie past the group's end. Buffers are padded for them.
    FourWithTail,
}

impl Shader<'_> {
    /// Defines the load hook of every operand, and `store`.
    pub fn scalar_hooks(&mut self) -> &mut Self {
        for index in 0..self.group.anchor.as_ref().map_or(0, |anchor| anchor.operands.len()) {
            self.load_hook(index, Width::One);
        }
        self.store_hook(Width::One)
    }

    pub fn load_hook(&mut self, index: usize, width: Width) -> &mut Self {
        self.any_load_hook(index, width, false)
    }

    /// If its caller `rounds` what it gives, the hook needn't.
    fn any_load_hook(&mut self, index: usize, width: Width, rounds: bool) -> &mut Self {
        let Some(operand) = self.group.anchor.as_ref().and_then(|anchor| anchor.operands.get(index)) else {
            return self;
        };
        let expr = &operand.expr;
        let mut hook = Hook::new(self, width);
        let lanes = hook.evaluate(expr).swap_remove(expr.result);
        let result = if rounds { hook.as_computed(&lanes) } else { lanes }.join(", ");
        let (body, ty) = (hook.body, wgsl_type(expr.steps()[expr.result].1));
        let _ = match width {
            Width::One => writeln!(self.code, "fn load{index}(i: u32) -> {ty} {{\n{body}    return {result};\n}}"),
            _ => writeln!(self.code, "fn load{index}_4(i: u32) -> vec4<{ty}> {{\n{body}    return vec4({result});\n}}"),
        };
        self
    }

    /// The name of a function that loads an operand. A half that has no prologue may come as `f16`. With one it may
    /// come unrounded, if the caller `narrows` it to `f16`.
    pub fn raw_load_hook(&mut self, index: usize, operand: &Prologue, width: Width, narrows: bool) -> String {
        match (operand.stored(), width) {
            (Some(value), Width::One) => self.raw_reader(value, Touch::Read),
            (Some(value), _) => self.raw_reader(value, Touch::ReadFour),
            (None, _) => {
                let rounds = narrows && self.converts(operand.dtype());
                self.any_load_hook(index, width, rounds);
                format!("load{index}{}", if width == Width::One { "" } else { "_4" })
            }
        }
    }

    /// Whether every output keeps four neighbouring elements together. No `vec4` holds four `i64`.
    pub fn can_store_four(&self) -> bool {
        let fits = |output: &Output| {
            output.base.is_none() || output.access.quad() == Quad::Adjacent && self.group.len.is_multiple_of(4)
        };
        self.group.outputs.iter().all(|output| self.context.inst(output.value).dtype != DType::I64 && fits(output))
    }

    pub fn store_hook(&mut self, width: Width) -> &mut Self {
        self.numbered_store_hook("", width)
    }

    /// Defines `store{suffix}`, or `store{suffix}_4`.
    pub fn numbered_store_hook(&mut self, suffix: impl std::fmt::Display, width: Width) -> &mut Self {
        let group = self.group;
        let mut hook = Hook::new(self, width);
        let terms = hook.evaluate(&group.body);
        for output in group.outputs.iter().filter(|output| !output.swept) {
            hook.store(output, &terms[output.term]);
        }
        let body = hook.body;
        let anchor = group.body.steps().iter().find(|(step, _)| *step == Step::Anchor);
        let (four, parameter) = match (width, anchor.map(|(_, dtype)| wgsl_type(*dtype))) {
            (Width::One, ty) => ("", ty.map(|ty| format!(", x: {ty}"))),
            (_, ty) => ("_4", ty.map(|ty| format!(", x: vec4<{ty}>"))),
        };
        let _ = writeln!(self.code, "fn store{suffix}{four}(i: u32{}) {{\n{body}}}", parameter.unwrap_or_default());
        self
    }
}

/// The body of one hook, as it is written.
pub(super) struct Hook<'a, 'b> {
    shader: &'a mut Shader<'b>,
    width: Width,
    pub body: String,
    locals: usize,
    /// The WGSL for each lane's index, and for the positions that have been worked out.
    indices: Vec<String>,
    positions: FxHashMap<(Access, usize), String>,
    /// The WGSL for each link's sizes, strides and offset, which all lanes share.
    numbers: FxHashMap<Link, (Vec<[String; 2]>, String)>,
    /// For the WGSL of each result that has been rounded, that of the result as it was computed.
    unrounded: FxHashMap<String, String>,
}

impl<'a, 'b> Hook<'a, 'b> {
    pub fn new(shader: &'a mut Shader<'b>, width: Width) -> Self {
        let last = if width == Width::FourWithTail { shader.number(shader.group.len - 1) } else { String::new() };
        let index = |lane| match width {
            _ if lane == 0 => "i".into(),
            Width::FourWithTail => format!("min(i + {lane}u, {last})"),
            _ => format!("(i + {lane}u)"),
        };
        let indices = (0..if width == Width::One { 1 } else { 4 }).map(index).collect();
        Hook {
            shader,
            width,
            body: String::new(),
            locals: 0,
            indices,
            positions: Default::default(),
            numbers: Default::default(),
            unrounded: Default::default(),
        }
    }

    fn bind(&mut self, expression: impl std::fmt::Display) -> String {
        self.locals += 1;
        let _ = writeln!(self.body, "    let v{} = {expression};", self.locals);
        format!("v{}", self.locals)
    }

    /// Emits every step, and returns the WGSL for each lane of each.
    fn evaluate(&mut self, expr: &Expr) -> Vec<Vec<String>> {
        self.evaluate_rest(expr, &|_| None)
    }

    /// Like `evaluate`, but leaves out the steps whose lanes are `given`.
    pub fn evaluate_rest(&mut self, expr: &Expr, given: &dyn Fn(Term) -> Option<Vec<String>>) -> Vec<Vec<String>> {
        let lanes = 0..self.indices.len();
        let mut terms: Vec<Vec<String>> = Vec::with_capacity(expr.steps().len());
        for (step, dtype) in expr.steps() {
            if let Some(lanes) = given(terms.len()) {
                terms.push(lanes);
                continue;
            }
            let dtype_of = |term: usize| expr.steps()[term].1;
            let texts: Vec<String> = match step {
                Step::Scalar(slot) => vec![self.shader.argument(Argument::Word(*slot), wgsl_type(*dtype)); lanes.len()],
                Step::Anchor if self.width == Width::One => vec![wrap("x".into(), *dtype)],
                Step::Anchor => lanes.clone().map(|lane| wrap(format!("x[{lane}]"), *dtype)).collect(),
                Step::Total(fold) => vec![wrap(format!("result_{fold}()"), *dtype)],
                Step::Row(term) => vec![format!("row_{term}"); lanes.len()],
                Step::Position(access) => {
                    lanes.clone().map(|lane| format!("i32({})", self.position(access, lane))).collect()
                }
                Step::Load(value, access) => self.load(*value, access, *dtype),
                Step::Take(value, position) => {
                    let read = self.shader.accessor(*value, Touch::Read);
                    let last = self.shader.number(self.shader.context.inst(*value).len() - 1);
                    terms[*position].iter().map(|at| format!("{read}(min(u32({at}), {last}))")).collect()
                }
                Step::Cast(term) if dtype.is_float() && is_computed_integer(&expr.steps()[*term]) => {
                    hide(&terms[*term], dtype_of(*term)).iter().map(|x| cast(x, dtype_of(*term), *dtype)).collect()
                }
                Step::Cast(term) => terms[*term].iter().map(|x| cast(x, dtype_of(*term), *dtype)).collect(),
                Step::Apply(primitive, arguments) => {
                    let (name, ty) = (primitive.name(), dtype_of(arguments[0]).wide());
                    let mut given: Vec<Vec<String>> = arguments.iter().map(|&term| terms[term].clone()).collect();
                    if matches!(arguments[..], [a, b] if a == b)
                        && dtype_of(arguments[0]).is_float()
                        && *primitive != Primitive::Mul
                    {
                        given[1] = hide(&given[1], DType::F32);
                    }
                    let is_product =
                        |&term: &Term| matches!(expr.steps()[term], (Step::Apply(Primitive::Mul, _), DType::F32));
                    let is_sum = matches!(primitive, Primitive::Add | Primitive::Sub) && arguments[0] != arguments[1];
                    if let Some(place) = arguments.iter().position(is_product).filter(|_| is_sum) {
                        given[place] = self.as_computed(&given[place]);
                    }
                    let list = |lane: usize| given.iter().map(|lanes| lanes[lane].as_str()).collect::<Vec<_>>();
                    lanes.clone().map(|lane| wrap(format!("{name}_{ty}({})", list(lane).join(", ")), *dtype)).collect()
                }
            };
            let lanes = self.bind_lanes(texts);
            terms.push(if expr.needs_rounding(terms.len()) { self.round(lanes, *dtype) } else { lanes });
        }
        terms
    }

    fn round(&mut self, lanes: Vec<String>, dtype: DType) -> Vec<String> {
        let function = match dtype {
            DType::F32 => "settled".into(),
            _ if self.shader.converts(dtype) => "round_to_half".into(),
            _ => format!("round_to_{dtype}"),
        };
        let rounded: Vec<String> = lanes.iter().map(|x| format!("{function}({x})")).collect();
        self.unrounded.extend(rounded.iter().cloned().zip(lanes));
        rounded
    }

    fn as_computed(&self, lanes: &[String]) -> Vec<String> {
        lanes.iter().map(|lane| self.unrounded.get(lane).unwrap_or(lane).clone()).collect()
    }

    /// The lanes that a sum takes. It may fuse a product with its addition.
    pub fn addends(&self, expr: &Expr, term: Term, lanes: &[String]) -> Vec<String> {
        match expr.steps()[term] {
            (Step::Apply(Primitive::Mul, _), DType::F32) => self.as_computed(lanes),
            _ => lanes.to_vec(),
        }
    }

    pub fn store(&mut self, output: &Output, lanes: &[String]) {
        // A store rounds by itself.
        let (position, lanes) = (self.position(&output.access, 0), self.as_computed(lanes).join(", "));
        let _ = match self.width {
            Width::One => {
                writeln!(self.body, "    {}({position}, {lanes});", self.shader.accessor(output.value, Touch::Write))
            }
            _ => writeln!(
                self.body,
                "    {}({position}, vec4({lanes}));",
                self.shader.accessor(output.value, Touch::WriteFour)
            ),
        };
    }

    /// Names each lane that is more than a name already, once if all lanes are the same.
    fn bind_lanes(&mut self, texts: Vec<String>) -> Vec<String> {
        if !texts[0].contains('(') {
            texts
        } else if texts.iter().all(|text| *text == texts[0]) {
            vec![self.bind(&texts[0]); texts.len()]
        } else {
            texts.iter().map(|text| self.bind(text)).collect()
        }
    }

    fn load(&mut self, value: usize, access: &Access, dtype: DType) -> Vec<String> {
        let (lanes, quad) = (0..self.indices.len(), access.quad());
        if self.width != Width::One && quad == Quad::Adjacent && dtype != DType::I64 {
            let (read, position) = (self.shader.accessor(value, Touch::ReadFour), self.position(access, 0));
            let four = self.bind(format_args!("{read}({position})"));
            return lanes.map(|lane| format!("{four}[{lane}]")).collect();
        }
        let read = self.shader.accessor(value, Touch::Read);
        lanes
            .map(|lane| format!("{read}({})", self.position(access, if quad == Quad::Same { 0 } else { lane })))
            .collect()
    }

    fn position(&mut self, access: &Access, lane: usize) -> String {
        let key = (access.clone(), lane);
        if let Some(position) = self.positions.get(&key) {
            return position.clone();
        }
        let position = access.0.iter().fold(self.indices[lane].clone(), |index, link| self.follow(link, index));
        self.positions.insert(key, position.clone());
        position
    }

    /// Splits `index` into a link's coordinates, from the innermost, and sums their strides.
    fn follow(&mut self, link: &Link, mut index: String) -> String {
        let shader = &mut *self.shader;
        let numbers = self.numbers.entry(link.clone()).or_insert_with(|| {
            let dim = |(d, &(size, stride)): (usize, &Dim)| {
                let size = if d == 0 { String::new() } else { shader.number(size) };
                [size, if stride == 0 || stride == 1 { String::new() } else { format!(" * {}", shader.number(stride)) }]
            };
            (link.dims.iter().enumerate().map(dim).collect(), shader.offset(&link.offset))
        });
        let (dims, mut sum) = numbers.clone();
        let outermost = link.dims.iter().position(|dim| dim.1 != 0).unwrap_or(dims.len());
        for (d, [size, times_stride]) in dims.iter().enumerate().skip(outermost).rev() {
            let mut coordinate = index.clone();
            if d > 0 {
                let rest = self.bind(format_args!("{index} / {size}"));
                coordinate = format!("({index} - {rest} * {size})");
                index = rest;
            }
            if link.dims[d].1 != 0 {
                let _ = write!(sum, " + {coordinate}{times_stride}");
            }
        }
        self.bind(sum.trim_start_matches("0u + "))
    }
}

/// The same lanes, in a form that a driver can't see through. If it knows a float to be 0 or 1, or two operands to be
/// equal, it simplifies `0 * x` and `x - x` to 0, which loses NaN.
fn hide(lanes: &[String], dtype: DType) -> Vec<String> {
    let hidden = |x| match dtype {
        DType::I64 => format!("vec2(opaque({x}.x), {x}.y)"),
        _ => format!("bitcast<{}>(opaque(bitcast<u32>({x})))", wgsl_type(dtype)),
    };
    lanes.iter().map(hidden).collect()
}

fn is_computed_integer((step, dtype): &(Step, DType)) -> bool {
    !dtype.is_float() && !matches!(step, Step::Load(..) | Step::Take(..) | Step::Position(_) | Step::Scalar(_))
}

/// Brings the result of integer arithmetic into the range of its dtype.
fn wrap(x: String, dtype: DType) -> String {
    match dtype {
        DType::Bool => format!("i32({x} != 0)"),
        DType::U8 => format!("({x} & 255)"),
        DType::I8 => format!("unpack_i8(pack_i8({x}))"),
        _ => x,
    }
}

fn cast(x: &str, from: DType, to: DType) -> String {
    let wide = match (from.wide(), to.wide()) {
        (DType::F32, _) if to == DType::Bool => return format!("ne_f32({x}, 0.0)"),
        (DType::I64, _) if to == DType::Bool => return format!("i32(is_nonzero({x}))"),
        (from, to) if from == to => x.into(),
        (from @ DType::I64, to) | (from, to @ DType::I64) => format!("{to}_of_{from}({x})"),
        (_, to) => format!("{to}({x})"),
    };
    wrap(wide, to)
}
