//! The ops of detectors.

use rushlight::{Result, RoiOptions, Tensor};

use super::{Call, Op};
use crate::array::Array;
use crate::element::Number;
use crate::host::Host;

pub(super) const OPS: &[Op] = &[
    Op::array("NonMaxSuppression", suppress).reads(&[0, 1, 2, 3, 4]).attributes("center_point_box"),
    Op::tensor("RoiAlign", align)
        .attributes("coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg output_height output_width sampling_ratio spatial_scale"),
];

/// The least and the greatest coordinate along each of two axes.
struct Rectangle([[f32; 2]; 2]);

impl Rectangle {
    fn new(numbers: &[Number], is_centred: bool) -> Rectangle {
        Rectangle([0, 1].map(|axis| {
            let [a, b] = [axis, axis + 2].map(|index| numbers[index].float() as f32);
            if is_centred { [a - b / 2.0, a + b / 2.0] } else { [a.min(b), a.max(b)] }
        }))
    }

    fn area(&self) -> f32 {
        self.0.iter().map(|[low, high]| (high - low).max(0.0)).product()
    }

    /// The area that it shares with `other`, over the area of both.
    fn overlap(&self, other: &Rectangle) -> f32 {
        let shared = Rectangle(
            [0, 1].map(|axis| [self.0[axis][0].max(other.0[axis][0]), self.0[axis][1].min(other.0[axis][1])]),
        )
        .area();
        if shared > 0.0 { shared / (self.area() + other.area() - shared) } else { 0.0 }
    }
}

/// Each choice depends on those before it, and their number is a shape, so this runs on the host.
fn suppress(call: &Call<'_>) -> Result<Array> {
    let (boxes, scores) = (call.host(0)?, call.host(1)?);
    let (classes, count) = match (&boxes.shape[..], &scores.shape[..]) {
        (&[batch, count, 4], &[images, classes, scored]) if (batch, count) == (images, scored) => (classes, count),
        (boxes, scores) => return Err(invalid!("boxes of shape {boxes:?} don't fit scores of shape {scores:?}")),
    };
    let most = usize::try_from(call.optional_number(2)?.map_or(0, Number::int).max(0)).unwrap_or(usize::MAX);
    let allowed_overlap = call.optional_number(3)?.map_or(0.0, Number::float) as f32;
    let least_score = call.optional_number(4)?.map(Number::float);
    let boxes: Vec<Rectangle> =
        boxes.numbers.chunks(4).map(|numbers| Rectangle::new(numbers, call.flag("center_point_box"))).collect();

    let mut rows = Vec::new();
    for (list, scores) in scores.numbers.chunks(count.max(1)).enumerate() {
        let (image, class) = (list / classes, list % classes);
        let boxes = &boxes[image * count..];
        let mut order: Vec<usize> =
            (0..count).filter(|&index| least_score.is_none_or(|least| scores[index].float() > least)).collect();
        order.sort_by(|&a, &b| scores[b].float().total_cmp(&scores[a].float()));
        let mut kept: Vec<usize> = Vec::new();
        for index in order {
            if kept.len() < most && kept.iter().all(|&other| boxes[index].overlap(&boxes[other]) <= allowed_overlap) {
                kept.push(index);
                rows.extend([image, class, index].map(|place| place as i64));
            }
        }
    }
    Ok(Host::ints(&[rows.len() / 3, 3], rows).into())
}

fn align(call: &Call<'_>) -> Result<Tensor> {
    let corners = call.tensor(1)?.to_dtype(rushlight::DType::F32)?;
    let boxes = Tensor::cat([call.tensor_like(2, &corners)?.unsqueeze(1)?, corners], 1)?;
    let usual = if call.step.opset < 16 { "output_half_pixel" } else { "half_pixel" };
    let mut options = RoiOptions::new([call.count("output_height", Some(1))?, call.count("output_width", Some(1))?])
        .spatial_scale(call.float("spatial_scale", 1.0))
        .aligned(call.text("coordinate_transformation_mode", usual) == "half_pixel");
    if call.int("sampling_ratio", 0) > 0 {
        options = options.sampling_ratio(call.count("sampling_ratio", None)?);
    }
    call.tensor(0)?.roi_align(&boxes, options)
}
