//! Draws a panel of bars for each contest, as shares of the adapter's peak.

use std::error::Error;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::register_font;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::measure::{Amount, Outcome};

const FONT: &str = "sans-serif";
const COLUMNS: usize = 3;
const PANEL: (u32, u32) = (560, 190);
const HEADING: u32 = 70;
const FORCED: RGBColor = RGBColor(150, 175, 210);
const CHOSEN: RGBColor = RGBColor(30, 80, 180);

type Drawn = Result<(), Box<dyn Error>>;

pub fn draw(path: &Path, adapter: &str, outcomes: &[Outcome], peak: impl Fn(Amount) -> f64) -> Drawn {
    register_font(FONT, FontStyle::Normal, dejavu::sans::regular()).map_err(|_| "the font is damaged")?;
    let rows = outcomes.len().div_ceil(COLUMNS);
    let size = (COLUMNS as u32 * PANEL.0, HEADING + rows as u32 * PANEL.1);
    let mut pixels = vec![255; 3 * (size.0 * size.1) as usize];
    {
        let (heading, body) =
            BitMapBackend::with_buffer(&mut pixels, size).into_drawing_area().split_vertically(HEADING);
        heading.draw_text("Kernels, as a share of the adapter's measured peak", &(FONT, 24).into(), (16, 12))?;
        heading.draw_text(adapter, &(FONT, 15).into(), (16, 42))?;
        for (area, outcome) in body.split_evenly((rows, COLUMNS)).iter().zip(outcomes) {
            panel(area, outcome, peak(outcome.amount))?;
        }
    }
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, size.0, size.1);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header()?.write_image_data(&pixels)?;
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(std::fs::write(path, file)?)
}

fn panel(area: &DrawingArea<BitMapBackend<'_>, Shift>, outcome: &Outcome, peak: f64) -> Drawn {
    const LEFT: i32 = 180;
    const WIDTH: f64 = 220.0;
    const ROW: i32 = 22;
    let text = |side| TextStyle::from((FONT, 14)).pos(Pos::new(side, VPos::Center));
    area.draw_text(&format!("{}: {}", outcome.name, outcome.shapes), &(FONT, 16).into(), (16, 8))?;
    // The pale track ends at the peak. Caches and half precision can take a kernel past it.
    let scale = WIDTH / peak.max(outcome.best_rate());
    for (row, (label, seconds)) in (0..).zip(&outcome.entries) {
        let (rate, y) = (outcome.amount.rate(*seconds), 46 + row * ROW);
        let bar = |rate: f64, colour: RGBColor| {
            Rectangle::new([(LEFT, y - 8), (LEFT + (rate * scale) as i32, y + 8)], colour.filled())
        };
        area.draw(&bar(peak, RGBColor(235, 235, 235)))?;
        area.draw(&bar(rate, if row as usize + 1 == outcome.entries.len() { CHOSEN } else { FORCED }))?;
        area.draw_text(label, &text(HPos::Right), (LEFT - 8, y))?;
        let figure = format!("{rate:.1} {}, {:.0}%", outcome.amount.unit(), 100.0 * rate / peak);
        area.draw_text(&figure, &text(HPos::Left), (LEFT + WIDTH as i32 + 8, y))?;
    }
    Ok(())
}
