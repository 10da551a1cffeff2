//! The programs of `programs/` state what WGSL gives. Each must hold on wgpu, and translated on the stand-in.

use std::collections::BTreeSet;

use wgpu::util::DeviceExt;

use crate::raw::{Card, ok};
use crate::translate::translate;

const ARGUMENTS: [u32; 12] = [0, 1.5f32.to_bits(), 0, 0, 4, 5, 6, 7, 8, 9, 10, 11];
const RECORD_WORDS: usize = 1 << 14;

pub const PROGRAMS: [(&str, &str); 9] = [
    ("integers", include_str!("../programs/integers.wgsl")),
    ("floats", include_str!("../programs/floats.wgsl")),
    ("control", include_str!("../programs/control.wgsl")),
    ("layout", include_str!("../programs/layout.wgsl")),
    ("workgroups", include_str!("../programs/workgroups.wgsl")),
    ("subgroups", include_str!("../programs/subgroups.wgsl")),
    ("quads", include_str!("../programs/quads.wgsl")),
    ("halves", include_str!("../programs/halves.wgsl")),
    ("cooperative", include_str!("../programs/cooperative.wgsl")),
];

/// The whole shader, and the lines of `program` that hold a check.
pub fn assemble(program: &str) -> (String, BTreeSet<u32>) {
    let (mut source, mut checked) = (String::new(), BTreeSet::new());
    for (number, line) in (1..).zip(program.lines()) {
        if ["check_", "near("].iter().any(|start| line.trim_start().starts_with(start)) {
            checked.insert(number);
            source += &line.replacen('(', &format!("({number}u, "), 1);
        } else {
            source += line;
        }
        source += "\n";
    }
    (source + include_str!("../programs/common.wgsl"), checked)
}

fn counting() -> Vec<u32> {
    (0..1024).collect()
}

fn on_stand_in(source: &str, groups: u32) -> Vec<u32> {
    let card = Card::new();
    let buffers = [card.buffer(&[0; RECORD_WORDS]), card.buffer(&counting())];
    ok(card.launch(&card.kernel(source, false), [groups, 1, 1], &ARGUMENTS, &buffers));
    card.read(buffers[0])
}

fn on_wgpu(source: &str, groups: u32) -> Vec<u32> {
    use wgpu::{BufferBindingType as Binding, BufferUsages as Usages};
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let required_features = wgpu::Features::SUBGROUP | wgpu::Features::SHADER_F16;
    let descriptor = wgpu::DeviceDescriptor { required_features, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
    let buffer = |words: &[u32], usage| {
        device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(words),
            usage,
        })
    };
    let storage = Binding::Storage { read_only: false };
    let bound = [
        (buffer(&ARGUMENTS, Usages::UNIFORM), Binding::Uniform),
        (buffer(&[0; RECORD_WORDS], Usages::STORAGE | Usages::COPY_SRC), storage),
        (buffer(&counting(), Usages::STORAGE), storage),
    ];
    let entries = [0, 1, 2].map(|binding| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: bound[binding as usize].1,
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    });
    let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
    let entries = [0, 1, 2]
        .map(|binding| wgpu::BindGroupEntry { binding, resource: bound[binding as usize].0.as_entire_binding() });
    let group =
        device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries });
    let layouts = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&layout)], ..Default::default() };
    let shader = wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(source.into()) };
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&device.create_pipeline_layout(&layouts)),
        module: &device.create_shader_module(shader),
        entry_point: Some("main"),
        compilation_options: Default::default(),
        cache: None,
    });

    let staging = buffer(&[0; RECORD_WORDS], Usages::MAP_READ | Usages::COPY_DST);
    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &group, &[]);
    pass.dispatch_workgroups(groups, 1, 1);
    drop(pass);
    encoder.copy_buffer_to_buffer(&bound[1].0, 0, &staging, 0, None);
    queue.submit([encoder.finish()]);
    staging.map_async(wgpu::MapMode::Read, .., Result::unwrap);
    device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    bytemuck::pod_collect_to_vec(&staging.get_mapped_range(..).unwrap())
}

type Runner = (&'static str, fn(&str, u32) -> Vec<u32>);
const STAND_IN: Runner = ("the stand-in", on_stand_in);
const BOTH: [Runner; 2] = [STAND_IN, ("wgpu", on_wgpu)];

fn holds(name: &str, groups: u32, runners: &[Runner]) {
    let program = PROGRAMS.iter().find(|program| program.0 == name).unwrap().1;
    let (source, checked) = assemble(program);
    let mut failures = BTreeSet::new();
    for (runner, run) in runners {
        let record = run(&source, groups);
        let rows: &[[u32; 4]] = bytemuck::cast_slice(&record[4..4 + 4 * record[0] as usize]);
        assert_eq!(rows.iter().map(|row| row[0]).collect::<BTreeSet<_>>(), checked, "the checks made on {runner}");
        for &[line, got, want, roughly] in rows {
            let [x, y] = [got, want].map(f32::from_bits);
            if got != want && !(roughly == 1 && (x - y).abs() <= 1e-3 * y.abs()) {
                let text = program.lines().nth(line as usize - 1).unwrap().trim();
                failures.insert(format!("{name}.wgsl:{line}: {text} got {got:#x} ({x:e}) on {runner}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn integers_wrap_and_are_always_defined() {
    holds("integers", 1, &BOTH);
}

#[test]
fn float_functions_and_matrices_are_wgsls() {
    holds("floats", 1, &BOTH);
}

#[test]
fn control_flow_and_variables_are_wgsls() {
    holds("control", 1, &BOTH);
}

#[test]
fn structs_have_wgsls_layout() {
    holds("layout", 1, &BOTH);
}

#[test]
fn workgroups_share_memory_and_atomics() {
    holds("workgroups", 2, &BOTH);
}

#[test]
fn subgroups_exchange_among_active_lanes() {
    holds("subgroups", 1, &BOTH);
}

#[test]
fn quads_exchange() {
    holds("quads", 1, &BOTH);
}

#[test]
fn halves_round_and_pack() {
    holds("halves", 1, &BOTH);
}

/// No software adapter has matrices of this size, so the program checks them against plain loops.
#[test]
fn cooperative_matrices_multiply_in_each_layout() {
    holds("cooperative", 2, &[STAND_IN]);
}

#[test]
fn what_has_no_translation_is_named() {
    let main = |body: &str| format!("@compute @workgroup_size(1) fn main() {{ {body} }}");
    let out = "@group(0) @binding(1) var<storage, read_write> out: f32;";
    let matrices = "enable wgpu_cooperative_matrix; var<workgroup> w: array<f32, 64>;";
    for (source, named) in [
        (
            format!(
                "{out} @group(0) @binding(2) var t: texture_2d<f32>; {}",
                main("out = textureLoad(t, vec2(0), 0).x;")
            ),
            "textures",
        ),
        (format!("{out} {}", main("out = f32(f64(out) * 2.0lf);")), "64-bit"),
        (format!("{} {}", out.replace("group(0)", "group(1)"), main("out = 1.0;")), "bind groups other than"),
        (format!("{out} var<immediate> x: f32; {}", main("out = x;")), "address space Immediate"),
        (format!("{out} override x: f32; {}", main("out = x;")), "override without a usable default"),
        (format!("{matrices} {}", main("coopStore(coopLoad<coop_mat8x8<f32, C>>(&w[0]), &w[0]);")), "other than 16x16"),
        ("@compute @workgroup_size(64, 32) fn main() {}".into(), "a workgroup of [64, 32, 1]"),
        ("@fragment fn main() {}".into(), "without a compute entry point"),
        (main("let x = y;"), "not valid WGSL"),
    ] {
        let refusal = translate("test", &source, false).err().unwrap_or_else(|| panic!("{source} was translated"));
        assert!(refusal.to_string().contains(named), "{refusal}");
    }
}
