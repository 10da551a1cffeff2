//! Finds attention, the norms and activations where an exporter has spelled them out.
//!
//! A match replaces only its last step, by one of `ops/fused.rs`. The others stay for as long as something reads them. If
//! that is only to learn a shape they cost nothing, since Rushlight never computes a value that is not read.

use std::collections::{HashMap, HashSet};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::{ABSENT, Attribute, Graph, Slot, Step};
use crate::array::Value;
use crate::element::Element;
use crate::ops::{Op, fused};

/// A score of this or less swallows whatever is added to it, so filling with it is the same as adding it.
const HIDING_SCORE: f64 = -1e30;

pub(super) fn replace(graph: &mut Graph, constants: &[Value], from_shapes: &HashSet<Slot>) {
    for step in &mut graph.steps {
        step.subgraphs_mut().for_each(|graph| replace(graph, constants, from_shapes));
    }
    let mut readers = HashMap::new();
    let reads = graph.steps.iter().filter(|step| !step.op.measures()).flat_map(Step::reads);
    reads.chain(graph.outputs.iter().copied()).for_each(|slot| *readers.entry(slot).or_default() += 1);
    let makers =
        graph.steps.iter().filter_map(|step| Some((*step.outputs.first()?, step))).filter(|(slot, _)| *slot != ABSENT);
    let matcher = Matcher { makers: makers.collect(), readers, constants, from_shapes };

    let find = |step: &Step| {
        let result = *step.outputs.first()?;
        let patterns = [Matcher::attention, Matcher::norm, Matcher::gelu, Matcher::silu];
        let Found { op, inputs, attributes } = patterns.iter().find_map(|pattern| pattern(&matcher, result))?;
        let attributes = attributes.into_iter().map(|(name, attribute)| (name.to_owned(), attribute)).collect();
        Some(Step { op, inputs, attributes, ..step.clone() })
    };
    let replacements: Vec<Option<Step>> = graph.steps.iter().map(find).collect();
    for (step, replacement) in graph.steps.iter_mut().zip(replacements) {
        if let Some(replacement) = replacement {
            *step = replacement;
        }
    }
}

struct Found {
    op: &'static Op,
    inputs: Vec<Slot>,
    attributes: Vec<(&'static str, Attribute)>,
}

struct Matcher<'a> {
    makers: HashMap<Slot, &'a Step>,
    readers: HashMap<Slot, usize>,
    constants: &'a [Value],
    from_shapes: &'a HashSet<Slot>,
}

/// A value as a constant times other values.
struct Product {
    coefficient: f64,
    factors: Vec<Slot>,
}

fn is_near(value: f64, wanted: f64) -> bool {
    (value - wanted).abs() <= 5e-4 * wanted.abs()
}

impl Matcher<'_> {
    fn maker(&self, slot: Slot, op: &str) -> Option<&Step> {
        self.makers.get(&slot).copied().filter(|step| step.is(op))
    }

    /// The inputs of the step that makes `slot`, if it is an `op` with `N` of them.
    fn made<const N: usize>(&self, slot: Slot, op: &str) -> Option<[Slot; N]> {
        self.maker(slot, op)?.inputs[..].try_into().ok()
    }

    /// Both orders of the inputs of a sum or a product.
    fn either(&self, slot: Slot, op: &str) -> impl Iterator<Item = [Slot; 2]> + use<> {
        self.made(slot, op).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The value of a constant float that broadcasting can't make a difference to.
    fn number(&self, slot: Slot) -> Option<f64> {
        let array =
            self.constants[slot].array().ok().filter(|array| array.element().is_float() && array.rank() == 0)?;
        Some(array.single()?.float())
    }

    /// What a constant is added to, and that constant.
    fn shifted(&self, slot: Slot) -> Option<(Slot, f64)> {
        self.either(slot, "Add").find_map(|[x, shift]| Some((x, self.number(shift)?)))
    }

    /// Looks through products, powers and division by constants, until it meets `leaf` or has gone `depth` steps.
    fn product(&self, slot: Slot, leaf: Slot, depth: usize) -> Product {
        let inner = |slot| self.product(slot, leaf, depth - 1);
        let power = |[base, exponent]: [Slot; 2]| {
            let exponent = self.constants[exponent].array().ok()?.single()?.float();
            [2.0, 3.0].contains(&exponent).then(|| vec![base; exponent as usize])
        };
        if let Some(coefficient) = self.number(slot) {
            Product { coefficient, factors: Vec::new() }
        } else if slot == leaf || depth == 0 {
            Product { coefficient: 1.0, factors: vec![slot] }
        } else if let Some([a, b]) = self.made(slot, "Mul") {
            let (a, b) = (inner(a), inner(b));
            Product { coefficient: a.coefficient * b.coefficient, factors: [a.factors, b.factors].concat() }
        } else if let Some([a, b]) = self.made(slot, "Div")
            && let Some(divisor) = self.number(b)
        {
            let a = inner(a);
            Product { coefficient: a.coefficient / divisor, ..a }
        } else {
            Product { coefficient: 1.0, factors: self.made(slot, "Pow").and_then(power).unwrap_or(vec![slot]) }
        }
    }

    /// Whether `slot` is `coefficient * x ^ power`.
    fn is_term(&self, slot: Slot, coefficient: f64, x: Slot, power: usize) -> bool {
        let product = self.product(slot, x, 3);
        is_near(product.coefficient, coefficient) && product.factors == vec![x; power]
    }

    fn silu(&self, result: Slot) -> Option<Found> {
        let [x, _] = self.either(result, "Mul").find(|&[x, gate]| self.made(gate, "Sigmoid") == Some([x]))?;
        Some(Found { op: &fused::SILU, inputs: vec![x], attributes: Vec::new() })
    }

    /// `x / 2 * (1 + erf(x / √2))` or its form with `tanh`, in any order.
    fn gelu(&self, result: Slot) -> Option<Found> {
        self.maker(result, "Mul")?;
        let Product { coefficient, factors } = self.product(result, ABSENT, 2);
        let [a, b] = factors[..].try_into().ok().filter(|_| coefficient == 0.5)?;
        [[a, b], [b, a]].into_iter().find_map(|[x, gate]| {
            let (curve, _) = self.shifted(gate).filter(|(_, shift)| *shift == 1.0)?;
            if let Some([argument]) = self.made(curve, "Erf") {
                let found = Found { op: &fused::GELU, inputs: vec![x], attributes: Vec::new() };
                return self.is_term(argument, FRAC_1_SQRT_2, x, 1).then_some(found);
            }
            let [argument] = self.made(curve, "Tanh")?;
            let Product { coefficient, factors } = self.product(argument, x, 1);
            let [sum] = factors[..].try_into().ok().filter(|_| is_near(coefficient, FRAC_2_PI.sqrt()))?;
            let is_cubic =
                self.either(sum, "Add").any(|[linear, cube]| linear == x && self.is_term(cube, 0.044715, x, 3));
            is_cubic.then(|| Found { op: &fused::GELU_TANH, inputs: vec![x], attributes: Vec::new() })
        })
    }

    /// What `slot` is the mean of along one axis that it keeps, and that axis.
    fn mean(&self, slot: Slot) -> Option<(Slot, i64)> {
        let step = self.maker(slot, "ReduceMean").filter(|step| step.int("keepdims") != Some(0))?;
        let axis = match step.list("axes") {
            Some(&[axis]) => axis,
            Some(_) => return None,
            None => self.constants[step.input(1)].array().ok()?.single()?.int(),
        };
        Some((step.input(0), axis))
    }

    /// `x / sqrt(mean(x²) + epsilon)`, which is a layer norm if `x` has had its mean taken off.
    fn norm(&self, result: Slot) -> Option<Found> {
        let inverted = |slot| match (self.made(slot, "Reciprocal"), self.made(slot, "Div")) {
            (Some([root]), _) => Some(root),
            (_, Some([one, root])) if self.number(one) == Some(1.0) => Some(root),
            _ => None,
        };
        let by_inverse = || self.either(result, "Mul").find_map(|[x, inverse]| Some([x, inverted(inverse)?]));
        let [x, root] = self.made(result, "Div").or_else(by_inverse)?;
        let (variance, epsilon) = self.shifted(self.made::<1>(root, "Sqrt")?[0])?;
        let (squares, axis) = self.mean(variance)?;
        let Product { coefficient, factors } = self.product(squares, x, 1);
        // Some exporters take the mean off twice, once for the variance and once for the result.
        let centred =
            |slot| self.made(slot, "Sub").filter(|&[of, mean]| self.mean(mean) == Some((of, axis))).map(|[of, _]| of);
        let is_x = |&slot: &Slot| slot == x || centred(x).is_some() && centred(slot) == centred(x);
        if coefficient != 1.0 || factors.len() != 2 || !factors.iter().all(is_x) {
            return None;
        }
        let attributes = vec![("axis", Attribute::Int(axis)), ("epsilon", Attribute::Float(epsilon))];
        let (op, x) = centred(x).map_or((&fused::RMS_NORM, x), |x| (&fused::LAYER_NORM, x));
        Some(Found { op, inputs: vec![x], attributes })
    }

    /// Looks through what changes at most the precision. It stops at a value that something else needs too.
    fn only_use(&self, slot: Slot, readers: usize) -> Option<Slot> {
        let mut slot = Some(slot).filter(|slot| self.readers.get(slot) == Some(&readers))?;
        let changes_nothing = |step: &&&Step| {
            let is_float = step.int("to").and_then(Element::of_code).is_some_and(Element::is_float);
            step.is("Cast") && is_float || step.is("Dropout") && step.input(2) == ABSENT
        };
        while let Some(step) = self.makers.get(&slot).filter(changes_nothing) {
            slot = Some(step.input(0)).filter(|slot| self.readers.get(slot) == Some(&1))?;
        }
        Some(slot)
    }

    /// A value, and a factor on it that is known on the host, if it has one.
    fn scaled(&self, slot: Slot) -> [Slot; 2] {
        self.either(slot, "Mul").find(|[_, factor]| self.from_shapes.contains(factor)).unwrap_or([slot, ABSENT])
    }

    /// The inputs of `fused::ATTENTION` that make up `scores`: queries, keys, their two factors, and a factor or a divisor.
    fn scores(&self, scores: Slot) -> Option<[Slot; 6]> {
        let scores = self.only_use(scores, 1)?;
        let ([product, factor], divisor) = match self.made(scores, "Div") {
            Some([product, divisor]) => ([product, ABSENT], divisor),
            None => (self.scaled(scores), ABSENT),
        };
        let [queries, keys] = self.made(self.only_use(product, 1)?, "MatMul")?;
        let ([queries, query_factor], [keys, key_factor]) = (self.scaled(queries), self.scaled(keys));
        Some([queries, keys, query_factor, key_factor, factor, divisor])
    }

    fn attention(&self, result: Slot) -> Option<Found> {
        let [weights, values] = self.made(result, "MatMul")?;
        let mut weights = self.only_use(weights, 1)?;
        // A query that may see no key gives NaN, which PyTorch's exporters replace by zero.
        let guard = self.made(weights, "Where");
        if let Some([is_nan, zero, plain]) = guard {
            let is_guard = self.made(is_nan, "IsNaN") == Some([plain]) && self.is_zero(zero);
            weights = self.only_use(plain, 2).filter(|_| is_guard)?;
        }
        let softmax = self.maker(weights, "Softmax")?;
        let mut scores = self.only_use(softmax.input(0), 1)?;

        let (mut mask, mut hiding) = (ABSENT, [ABSENT; 3]);
        let hides = |slot: Slot| {
            self.constants[slot]
                .array()
                .is_ok_and(|fill| fill.single().is_some_and(|fill| fill.float() <= HIDING_SCORE))
        };
        if let Some([condition, a, b]) = self.made(scores, "Where").filter(|&[_, a, b]| hides(a) || hides(b)) {
            (scores, hiding) = if hides(a) { (b, [condition, a, ABSENT]) } else { (a, [condition, ABSENT, b]) };
        }
        if let Some([rest, added]) =
            self.either(self.only_use(scores, 1)?, "Add").find(|&[rest, _]| self.scores(rest).is_some())
        {
            (scores, mask) = (rest, added);
        }
        let inputs = [&self.scores(scores)?[..], &[values, mask], &hiding].concat();
        let axis = softmax.int("axis").unwrap_or(if softmax.opset < 13 { 1 } else { -1 });
        let attributes =
            [("axis", axis), ("flattens", (softmax.opset < 13).into()), ("guarded", guard.is_some().into())];
        Some(Found {
            op: &fused::ATTENTION,
            inputs,
            attributes: attributes.map(|(name, value)| (name, Attribute::Int(value))).into(),
        })
    }

    fn is_zero(&self, slot: Slot) -> bool {
        self.constants[slot].array().is_ok_and(|array| array.single().is_some_and(|number| !number.is_true()))
    }
}
