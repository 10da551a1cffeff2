// What every program here is given. The harness puts its line number first in each call of `check_*` and `near`.

struct Args { zero: u32, scale: f32, table: array<vec4<u32>, 2> }
struct Record { count: atomic<u32>, rows: array<vec4<u32>> }

@group(0) @binding(0) var<uniform> args: Args;
@group(0) @binding(1) var<storage, read_write> record: Record;

// These hide a value from every compiler.
fn u(x: u32) -> u32 { return x + args.zero; }
fn i(x: i32) -> i32 { return bitcast<i32>(u(bitcast<u32>(x))); }
fn f(x: f32) -> f32 { return bitcast<f32>(u(bitcast<u32>(x))); }

fn note(row: vec4<u32>) { record.rows[atomicAdd(&record.count, 1u)] = row; }
fn check_u(line: u32, got: u32, want: u32) { note(vec4(line, got, want, 0u)); }
fn check_i(line: u32, got: i32, want: i32) { note(vec4(line, u32(got), u32(want), 0u)); }
fn check_b(line: u32, got: bool) { note(vec4(line, u32(got), 1u, 0u)); }
fn check_f(line: u32, got: f32, want: f32) { note(vec4(line, bitcast<u32>(got), bitcast<u32>(want), 0u)); }
fn near(line: u32, got: f32, want: f32) { note(vec4(line, bitcast<u32>(got), bitcast<u32>(want), 1u)); }
