//! The losses of a fine-tuning, as a checkpoint keeps them and as a picture.

use std::error::Error;
use std::fmt;
use std::str::FromStr;

use plotters::prelude::*;
use plotters::style::register_font;

const FONT: &str = "sans-serif";
const SIZE: (u32, u32) = (800, 480);

/// Steps, each with a loss.
#[derive(Default)]
pub struct Losses(pub Vec<(usize, f32)>);

impl fmt::Display for Losses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(step, loss)| write!(f, "{step}:{loss} "))
    }
}

impl FromStr for Losses {
    type Err = ();

    fn from_str(text: &str) -> Result<Losses, ()> {
        let point = |word: &str| word.split_once(':').and_then(|(step, loss)| step.parse().ok().zip(loss.parse().ok()));
        text.split_whitespace().map(point).collect::<Option<_>>().map(Losses).ok_or(())
    }
}

/// A PNG file.
pub fn draw(training: &Losses, held_out: &Losses, steps: usize) -> Result<Vec<u8>, Box<dyn Error>> {
    register_font(FONT, FontStyle::Normal, dejavu::sans::regular()).map_err(|_| "the font is damaged")?;
    let mut pixels = vec![255; 3 * (SIZE.0 * SIZE.1) as usize];
    {
        let canvas = BitMapBackend::with_buffer(&mut pixels, SIZE).into_drawing_area();
        let top = training
            .0
            .iter()
            .chain(&held_out.0)
            .map(|point| point.1)
            .filter(|loss| loss.is_finite())
            .fold(0.1, f32::max);
        let mut chart = ChartBuilder::on(&canvas)
            .caption("Fine-tuning loss", (FONT, 22))
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(56)
            .build_cartesian_2d(0..steps, 0.0..top * 1.05)?;
        chart
            .configure_mesh()
            .x_desc("step")
            .y_desc("cross-entropy")
            .label_style((FONT, 15))
            .light_line_style(TRANSPARENT)
            .draw()?;
        for (name, losses, colour) in
            [("training", training, RGBColor(30, 80, 180)), ("held out", held_out, RGBColor(220, 110, 20))]
        {
            if !losses.0.is_empty() {
                let (points, style) =
                    (losses.0.iter().copied().filter(|point| point.1.is_finite()), colour.stroke_width(2));
                let series = chart.draw_series(LineSeries::new(points, style))?;
                series.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            }
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .label_font((FONT, 15))
            .background_style(WHITE)
            .draw()?;
    }
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, SIZE.0, SIZE.1);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header()?.write_image_data(&pixels)?;
    Ok(file)
}
