//! The window: it pumps the worker's queue once a frame, and reads nothing back.

use std::path::Path;
use std::sync::mpsc::Sender;
use std::time::Duration;

use eframe::egui::{self, CentralPanel, Key, Panel, ScreenshotCallback, Ui, ViewportCommand};
use eframe::egui_wgpu::RenderState;
use image::DynamicImage;
use rushlight::wgpu30::{self, SharedBuffer, wgpu};
use rushlight::{AdapterKind, Device, Pacer, Stats};

use crate::canvas::Canvas;
use crate::fit::Fit;
use crate::{Arguments, Result, picture};

pub struct App {
    arguments: Arguments,
    device: Device,
    queue: wgpu::Queue,
    pacer: Option<Pacer>,
    fit: Fit,
    side: u32,
    target: SharedBuffer,
    canvases: [Canvas; 2],
    is_paused: bool,
    is_closing: bool,
    /// Why the last file that was dropped is not the target.
    complaint: String,
    /// The picture's error and the counters before the first frame.
    start: (f32, Stats),
    /// The frames since the first step was queued, and those of them in which the window had a new size.
    frames: u64,
    resizes: u64,
    size: egui::Vec2,
    /// The device's time that was pumped for each of the last two steps, and the number of the latest.
    pumped: ([Duration; 2], u64),
    report: Sender<Result<String>>,
}

impl App {
    pub fn new(
        gpu: &RenderState,
        arguments: Arguments,
        first: &DynamicImage,
        report: Sender<Result<String>>,
    ) -> Result<App> {
        let device = wgpu30::adopt(&gpu.device, &gpu.queue)?;
        let side = arguments.size.unwrap_or(if device.info().kind == AdapterKind::Software { 64 } else { 256 });
        let mut fit = Fit::new(&picture::pixels(first, side), side as usize, &device)?;
        let (target, prediction) = (wgpu30::lend(&fit.target)?, wgpu30::lend(&fit.prediction)?);
        let (start, pacer) = ((fit.error()?, device.stats()), device.pace()?);
        fit.start(side as usize);
        Ok(App {
            canvases: [&target, &prediction].map(|pixels| Canvas::new(gpu, pixels, side)),
            arguments,
            device,
            queue: gpu.queue.clone(),
            pacer: Some(pacer),
            fit,
            side,
            target,
            is_paused: false,
            is_closing: false,
            complaint: String::new(),
            start,
            frames: 0,
            resizes: 0,
            size: egui::Vec2::ZERO,
            pumped: Default::default(),
            report,
        })
    }

    /// The application writes to the tensor's buffer itself, and says so. It needn't flush, since the steps that are
    /// queued may just as well see the new picture.
    fn retarget(&self, path: &Path) -> Result<()> {
        let pixels = picture::pixels(&picture::open(path)?, self.side);
        let bytes: Vec<u8> = pixels.into_iter().flat_map(f32::to_ne_bytes).collect();
        self.queue.write_buffer(&self.target.buffer, self.target.offset, &bytes);
        Ok(self.fit.target.mark_changed()?)
    }

    fn pump(&mut self) -> Result<()> {
        let budget = Duration::from_millis(if self.is_paused { 0 } else { self.arguments.budget });
        if self.pumped.1 != self.fit.steps() {
            self.pumped = ([self.pumped.0[1], Duration::ZERO], self.fit.steps());
        }
        self.pumped.0[1] += self.pacer.as_ref().map_or(Ok(Duration::ZERO), |pacer| pacer.pump(budget))?;
        Ok(())
    }

    /// Counts the frame, and does what `--resizes`, `--frames` and `--screenshot` ask for.
    fn follow_script(&mut self, context: &egui::Context) {
        let size = context.content_rect().size();
        let is_resized = std::mem::replace(&mut self.size, size) != size;
        if self.fit.steps() == 0 || self.is_closing {
            return;
        }
        (self.frames, self.resizes) = (self.frames + 1, self.resizes + u64::from(is_resized));
        if self.resizes < self.arguments.resizes {
            let change = (self.resizes * 37 % 200) as f32;
            context.send_viewport_cmd(ViewportCommand::InnerSize([560.0 + change, 520.0 - change].into()));
        } else if self.arguments.frames.is_some_and(|frames| self.frames >= frames) {
            self.is_closing = true;
            let Some(path) = self.arguments.screenshot.clone() else {
                return context.send_viewport_cmd(ViewportCommand::Close);
            };
            let (report, owner) = (self.report.clone(), context.clone());
            context.send_viewport_cmd(ViewportCommand::Screenshot(ScreenshotCallback::new(move |shot| {
                let [width, height] = shot.resolution().map(|side| side as u32);
                let bytes: Vec<u8> = shot.pixels().iter().flat_map(|pixel| [pixel.r(), pixel.g(), pixel.b()]).collect();
                if let Err(error) = image::save_buffer(&path, &bytes, width, height, image::ColorType::Rgb8) {
                    drop(report.send(Err(format!("{}: {error}", path.display()).into())));
                }
                owner.send_viewport_cmd(ViewportCommand::Close);
            })));
        }
    }

    fn finish(&mut self) -> Result<String> {
        let (steps, readbacks) = (self.fit.steps(), self.device.stats().since(&self.start.1).readbacks);
        self.fit.ask_to_stop();
        // A worker that waits for the pump goes on once the pacer is gone.
        self.pacer = None;
        self.fit.join()?;
        let budgets = self.pumped.0[0].div_duration_f64(Duration::from_millis(self.arguments.budget));
        Ok(format!(
            "adapter: {}\nframes: {}\nresizes: {}\nsteps: {steps}\nbudgets in a step: {budgets:.1}\n\
             readbacks in the frame loop: {readbacks}\nerror: {:.5} -> {:.5}",
            self.device.info(),
            self.frames,
            self.resizes,
            self.start.0,
            self.fit.error()?
        ))
    }
}

impl eframe::App for App {
    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        self.is_paused ^= ui.input(|input| input.key_pressed(Key::Space));
        if let Some(path) = ui.input(|input| input.raw.dropped_files.last().map(|file| file.path().to_owned())) {
            self.complaint = self.retarget(&path).err().map(|error| error.to_string()).unwrap_or_default();
        }
        // The worker has met the same error, and `finish` reports it.
        if self.pump().is_err() || self.fit.has_ended() {
            ui.send_viewport_cmd(ViewportCommand::Close);
        }
        self.follow_script(ui.ctx());

        Panel::bottom("status").show(ui, |ui| {
            let hint = if self.is_paused { "Paused: space goes on." } else { "Space pauses." };
            ui.label(format!("Step {}. {hint} Drop an image file here to learn it.", self.fit.steps()));
            if self.complaint.is_empty() {
                ui.weak(self.device.info().to_string());
            } else {
                ui.colored_label(ui.visuals().error_fg_color, &self.complaint);
            }
        });
        CentralPanel::default().show(ui, |ui| {
            ui.columns(2, |columns| {
                for ((ui, title), canvas) in columns.iter_mut().zip(["Target", "Prediction"]).zip(&self.canvases) {
                    ui.heading(title);
                    canvas.show(ui);
                }
            });
        });
        if !self.is_paused || self.arguments.frames.is_some() {
            ui.request_repaint();
        }
    }

    fn on_exit(&mut self) {
        let summary = self.finish();
        drop(self.report.send(summary));
    }
}
