//! Draws a tensor inside egui's render pass, straight from its buffer.

use eframe::egui::{PaintCallbackInfo, Sense, Ui, Vec2};
use eframe::egui_wgpu::{Callback, CallbackResources, CallbackTrait, RenderState};
use rushlight::wgpu30::{SharedBuffer, wgpu};

#[derive(Clone)]
pub struct Canvas {
    pipeline: wgpu::RenderPipeline,
    group: wgpu::BindGroup,
}

impl Canvas {
    pub fn new(gpu: &RenderState, pixels: &SharedBuffer, side: u32) -> Canvas {
        let module = &gpu.device.create_shader_module(wgpu::include_wgsl!("canvas.wgsl"));
        let options = wgpu::PipelineCompilationOptions { constants: &[("side", side.into())], ..Default::default() };
        let pipeline = gpu.device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: Some("canvas"),
            layout: None,
            vertex: wgpu::VertexState { module, entry_point: None, compilation_options: options.clone(), buffers: &[] },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point: None,
                compilation_options: options,
                targets: &[Some(gpu.target_format.into())],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let group = gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: Some("canvas"),
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: pixels.binding() }],
        });
        Canvas { pipeline, group }
    }

    /// Takes the largest square that fits.
    pub fn show(&self, ui: &mut Ui) {
        let (rect, _) = ui.allocate_exact_size(Vec2::splat(ui.available_size().min_elem().max(1.0)), Sense::hover());
        ui.painter().add(Callback::new_paint_callback(rect, self.clone()));
    }
}

impl CallbackTrait for Canvas {
    fn paint(&self, _: PaintCallbackInfo, pass: &mut wgpu::RenderPass<'static>, _: &CallbackResources) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.draw(0..3, 0..1);
    }
}
