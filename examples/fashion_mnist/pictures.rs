//! Draws the loss curve and the sheet of predictions.

use std::error::Error;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::register_font;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::dataset::{CLASSES, Images, SIDE};

const FONT: &str = "sans-serif";
const RIGHT: RGBColor = RGBColor(20, 110, 50);
const WRONG: RGBColor = RGBColor(200, 30, 30);
const LINE: RGBColor = RGBColor(30, 80, 180);

type Canvas<'a> = DrawingArea<BitMapBackend<'a>, Shift>;

/// The loss of every step, and its mean over the last few.
pub fn loss_curve(path: &Path, epochs: &[Vec<f32>]) -> Result<(), String> {
    const WINDOW: usize = 20;
    let losses = epochs.concat();
    let at = |step: usize| (step + 1) as f32 / epochs[0].len() as f32;
    let mean = |step: usize| {
        let recent = &losses[step.saturating_sub(WINDOW - 1)..=step];
        recent.iter().sum::<f32>() / recent.len() as f32
    };
    let top = losses.iter().copied().filter(|loss| loss.is_finite()).fold(0.1, f32::max);
    save(path, (800, 480), |canvas| {
        let mut chart = ChartBuilder::on(canvas)
            .caption("Training loss on Fashion-MNIST", (FONT, 22))
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(56)
            .build_cartesian_2d(0.0..epochs.len() as f32, 0.0..top * 1.05)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("epoch").y_desc("cross-entropy").label_style((FONT, 15)).max_light_lines(0).draw()?;
        let mut plot = |label: &str, style: ShapeStyle, value: &dyn Fn(usize) -> f32| {
            let points = (0..losses.len()).map(|step| (at(step), value(step))).filter(|(_, loss)| loss.is_finite());
            let series = chart.draw_series(LineSeries::new(points, style))?;
            series.label(label).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            Ok::<_, Box<dyn Error>>(())
        };
        plot("each step", LINE.mix(0.35).into(), &|step| losses[step])?;
        plot(&format!("mean of {WINDOW} steps"), LINE.stroke_width(2), &mean)?;
        let mut legend = chart.configure_series_labels();
        Ok(legend.position(SeriesLabelPosition::UpperRight).label_font((FONT, 15)).background_style(WHITE).draw()?)
    })
}

/// The first test images, each above its predicted class. A mistake is red, and gives the true class too.
pub fn predictions(path: &Path, images: &Images, predictions: &[usize]) -> Result<(), String> {
    const ZOOM: usize = 3;
    const COLUMNS: usize = 8;
    const CELL: (usize, usize) = (112, 132);
    let shown = predictions.len().min(4 * COLUMNS);
    let size = ((COLUMNS * CELL.0) as u32, (48 + shown.div_ceil(COLUMNS) * CELL.1) as u32);
    save(path, size, |canvas| {
        let sheet = canvas.margin(10, 0, 0, 0).titled("Predictions on test images", (FONT, 22))?;
        for (index, &predicted) in predictions[..shown].iter().enumerate() {
            let (centre, top) = (index % COLUMNS * CELL.0 + CELL.0 / 2, 8 + index / COLUMNS * CELL.1);
            for (x, y) in (0..SIDE * ZOOM).flat_map(|y| (0..SIDE * ZOOM).map(move |x| (x, y))) {
                let grey = images.pixels(index)[y / ZOOM * SIDE + x / ZOOM];
                sheet.draw_pixel(
                    ((centre - SIDE * ZOOM / 2 + x) as i32, (top + y) as i32),
                    &RGBColor(grey, grey, grey),
                )?;
            }
            let write = |line: usize, text: &str, colour: &RGBColor| {
                let style = TextStyle::from((FONT, 15)).color(colour).pos(Pos::new(HPos::Center, VPos::Top));
                sheet.draw_text(text, &style, (centre as i32, (top + SIDE * ZOOM + 4 + 17 * line) as i32))
            };
            let label = images.label(index);
            write(0, CLASSES[predicted], if predicted == label { &RIGHT } else { &WRONG })?;
            if predicted != label {
                write(1, &format!("is {}", CLASSES[label]), &BLACK)?;
            }
        }
        Ok(())
    })
}

fn save(
    path: &Path,
    size: (u32, u32),
    draw: impl FnOnce(&Canvas<'_>) -> Result<(), Box<dyn Error>>,
) -> Result<(), String> {
    let attempt = || {
        register_font(FONT, FontStyle::Normal, dejavu::sans::regular()).map_err(|_| "the font is damaged")?;
        let mut pixels = vec![255; 3 * (size.0 * size.1) as usize];
        draw(&BitMapBackend::with_buffer(&mut pixels, size).into_drawing_area())?;
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, size.0, size.1);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header()?.write_image_data(&pixels)?;
        Ok::<_, Box<dyn Error>>(std::fs::write(path, file)?)
    };
    attempt().map_err(|error| format!("can't write {}: {error}", path.display()))
}
