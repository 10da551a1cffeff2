use rushlight::prelude::*;
use rushlight::{ConvOptions, Variant};

use super::{Array, Case, Random, Slide, for_each_case, places};

#[derive(Debug)]
struct Geometry {
    slides: [Slide; 2],
    groups: usize,
    /// The channels of a group, in and out.
    members: [usize; 2],
    batch: usize,
    size: [usize; 2],
}

impl Geometry {
    fn draw(random: &mut Random) -> Geometry {
        let slides = [0, 1].map(|_| Slide {
            kernel: random.size(1..=5),
            stride: random.size(1..=3),
            padding: random.size(0..=4),
            dilation: random.size(1..=2),
        });
        let members = if random.choice(3) == 0 { [1, 1] } else { random.pair(1..=5) };
        Geometry { slides, groups: random.size(1..=3), members, batch: random.size(1..=2), size: random.pair(1..=9) }
    }

    fn options(&self) -> ConvOptions {
        let options = ConvOptions::new().groups(self.groups).stride(self.slides.map(|slide| slide.stride));
        options.padding(self.slides.map(|slide| slide.padding)).dilation(self.slides.map(|slide| slide.dilation))
    }

    fn input(&self, random: &mut Random) -> Array {
        random.array(&[self.batch, self.groups * self.members[0], self.size[0], self.size[1]])
    }

    fn convolve(&self, x: &Array, weight: &Array) -> Option<Array> {
        let (Geometry { slides: [down, across], members, size, .. }, channels) = (self, self.groups * self.members[1]);
        let count = |slide: &Slide, size: usize| {
            Some((size + 2 * slide.padding).checked_sub(slide.reach())? / slide.stride + 1)
        };
        Some(Array::from_fn(
            [self.batch, channels, count(down, size[0])?, count(across, size[1])?],
            |[n, c, row, column]| {
                let term = |[member, i, j]: [usize; 3]| {
                    let channel = c / members[1] * members[0] + member;
                    let element = x.at([n, channel, down.source(row, i, size[0])?, across.source(column, j, size[1])?]);
                    Some(element * weight.at([c, member, i, j]))
                };
                places([members[0], down.kernel, across.kernel]).filter_map(term).sum()
            },
        ))
    }

    fn transpose(&self, x: &Array, weight: &Array, extra: [usize; 2]) -> Option<Array> {
        let (Geometry { slides, members, size, .. }, channels) = (self, self.groups * self.members[1]);
        let count = |axis: usize| {
            let whole = (size[axis] - 1) * slides[axis].stride + slides[axis].reach() + extra[axis];
            whole.checked_sub(2 * slides[axis].padding).filter(|&count| count > 0)
        };
        let (height, width) = (count(0)?, count(1)?);
        let mut result = Array::from_fn([self.batch, channels, height, width], |_| 0.0);
        for [n, c, row, column] in places([self.batch, self.groups * members[0], size[0], size[1]]) {
            for [member, i, j] in places([members[1], slides[0].kernel, slides[1].kernel]) {
                if let Some((to_row, to_column)) =
                    slides[0].source(row, i, height).zip(slides[1].source(column, j, width))
                {
                    let plane = n * channels + c / members[0] * members[1] + member;
                    result.data[(plane * height + to_row) * width + to_column] +=
                        x.at([n, c, row, column]) * weight.at([c, member, i, j]);
                }
            }
        }
        Some(result)
    }
}

#[test]
fn convolution_at_any_geometry() -> Result<()> {
    for_each_case(14, |random, device| {
        let geometry = Geometry::draw(random);
        let Geometry { slides, groups, members, .. } = geometry;
        let weight = random.array(&[groups * members[1], members[0], slides[0].kernel, slides[1].kernel]);
        let case = Case {
            name: format!("{geometry:?}"),
            inputs: vec![geometry.input(random), weight],
            op: &|x| x[0].conv2d_with(&x[1], None, geometry.options()),
            reference: &|x| geometry.convolve(&x[0], &x[1]),
        };
        case.check(Variant::CONV, random, device)
    })
}

#[test]
fn transposed_convolution_at_any_geometry() -> Result<()> {
    for_each_case(8, |random, device| {
        let geometry = Geometry::draw(random);
        let Geometry { slides, groups, members, .. } = geometry;
        let extra = slides.map(|slide| random.size(0..=slide.stride - 1));
        let weight = random.array(&[groups * members[0], members[1], slides[0].kernel, slides[1].kernel]);
        let case = Case {
            name: format!("{geometry:?} with {extra:?} more"),
            inputs: vec![geometry.input(random), weight],
            op: &|x| x[0].conv_transpose2d_with(&x[1], None, geometry.options().output_padding(extra)),
            reference: &|x| geometry.transpose(&x[0], &x[1], extra),
        };
        case.check(Variant::CONV, random, device)
    })
}

#[test]
fn integer_convolutions_are_exact_in_every_variant() -> Result<()> {
    for_each_case(3, |random, device| {
        let geometry = Geometry { size: random.pair(9..=12), ..Geometry::draw(random) };
        let Geometry { slides, groups, members, batch, size } = geometry;
        // Their products have more digits than an `f32`.
        let x = Tensor::randint(4097..5000, [batch, groups * members[0], size[0], size[1]], device)?;
        let weight = Tensor::randint(4097..5000, [groups * members[1], members[0], 2, slides[1].kernel], device)?;
        let patches = x.im2col_with([2, slides[1].kernel], geometry.options().groups(1))?;
        let patches = patches.unflatten(1, (groups, 1, -1))?;
        let expected = (patches * weight.reshape((groups, members[1], -1, 1)))?.sum(3)?.to_vec::<i32>()?;
        for &variant in Variant::CONV {
            let result = rushlight::with_variants(&[variant], || x.conv2d_with(&weight, None, geometry.options()))?;
            assert_eq!(result.to_vec::<i32>()?, expected, "{variant:?} at {geometry:?}");
        }
        Ok(())
    })
}

#[test]
fn patches_and_still_offsets_give_the_convolution_and_col2im_is_their_adjoint() -> Result<()> {
    for_each_case(4, |random, device| {
        let geometry = Geometry { size: random.pair(9..=12), ..Geometry::draw(random) };
        let Geometry { slides, groups, members, batch, size } = geometry;
        let (kernel, close) = (slides.map(|slide| slide.kernel), || CloseOptions::new().atol(1e-3));
        let x = Tensor::randn([batch, groups * members[0], size[0], size[1]], device)?;
        let weight = Tensor::randn([groups * members[1], members[0], kernel[0], kernel[1]], device)?;
        let expected = x.conv2d_with(&weight, None, geometry.options())?;

        let refusal = x.im2col_with(kernel, geometry.options().groups(2)).unwrap_err();
        assert!(refusal.to_string().contains("patches have no groups"), "{refusal}");
        let patches = x.im2col_with(kernel, geometry.options().groups(1))?;
        let product = weight.reshape((groups, members[1], -1))?.matmul(&patches.unflatten(1, (groups, -1))?)?;
        assert!(product.reshape(expected.shape())?.allclose_with(&expected, close())?, "{geometry:?}");
        let offsets = Tensor::zeros([batch, 2 * kernel[0] * kernel[1], expected.size(2)?, expected.size(3)?], device)?;
        assert!(x.deform_conv2d_with(&offsets, &weight, None, geometry.options())?.allclose_with(&expected, close())?);
        let other = patches.randn_like()?;
        let folded = other.col2im_with(size, kernel, geometry.options().groups(1))?;
        assert!((folded * x)?.sum(..)?.allclose_with(&(patches * other)?.sum(..)?, close())?, "{geometry:?}");
        Ok(())
    })
}
