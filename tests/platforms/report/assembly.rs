//! Reads a kernel's assembly, AMD's or NVIDIA's, and finds its main loop.

use std::cmp::Reverse;
use std::collections::HashMap;

/// What an instruction does about memory outside the chip. A *counter* tracks the loads that are under way.
#[derive(Clone, Copy, Default)]
struct Traffic {
    /// The counter of the load that it starts, as a bit.
    starts: u8,
    /// The counters that it waits for.
    awaits: u8,
    /// The newest loads that it doesn't wait for. AMD's return in order.
    spares: usize,
}

struct Instruction {
    is_multiply_add: bool,
    is_matrix: bool,
    traffic: Traffic,
    /// The label that it may branch to.
    target: Option<String>,
}

#[derive(Default)]
pub struct Assembly {
    instructions: Vec<Instruction>,
    labels: HashMap<String, usize>,
}

#[derive(Debug, PartialEq)]
pub struct Loop {
    pub instructions: usize,
    pub multiply_adds: usize,
    pub matrix_products: usize,
    pub loads: usize,
    /// The round trips to memory that one turn makes one after another. Loads that are under way together share one.
    pub waits: usize,
}

impl Assembly {
    /// As RADV lists it.
    pub fn of_amd(text: &str) -> Assembly {
        let mut assembly = Assembly::default();
        for line in text.lines() {
            let code = line.split(';').next().unwrap_or_default().trim();
            let name = code.split(' ').next().unwrap_or_default();
            if let Some(label) = code.strip_suffix(':') {
                assembly.labels.insert(label.into(), assembly.instructions.len());
            }
            // These only tell the scheduler about the others.
            if !line.starts_with('\t') || ["", "s_delay_alu", "s_nop", "s_clause"].contains(&name) {
                continue;
            }
            let spares = code.split_once("vmcnt(").and_then(|(_, rest)| rest.split(')').next()?.parse().ok());
            let is_load = ["buffer_load", "global_load", "scratch_load"].iter().any(|load| name.starts_with(load));
            assembly.instructions.push(Instruction {
                is_multiply_add: name.starts_with("v_") && ["fma", "v_dot2"].iter().any(|part| name.contains(part)),
                is_matrix: name.contains("wmma"),
                traffic: Traffic {
                    starts: is_load.into(),
                    awaits: spares.is_some().into(),
                    spares: spares.unwrap_or(0),
                },
                target: name.contains("branch").then(|| code[name.len()..].trim().into()),
            });
        }
        assembly
    }

    /// As `nvdisasm -c -hex` lists it. An instruction's second word, on the next line, says how it waits.
    pub fn of_nvidia(text: &str) -> Assembly {
        let (mut assembly, mut lines) = (Assembly::default(), text.lines().map(str::trim));
        while let Some(line) = lines.next() {
            if let Some(label) = line.strip_suffix(':') {
                assembly.labels.insert(label.into(), assembly.instructions.len());
            }
            let Some((code, _)) = line.strip_prefix("/*").and_then(|line| line.split_once("*/")?.1.split_once(';'))
            else {
                continue;
            };
            let second_word = lines.next().unwrap_or_default().trim_start_matches("/* 0x").trim_end_matches(" */");
            let control = u64::from_str_radix(second_word, 16).unwrap_or_default();
            let (counter, awaits) = (control >> 46 & 7, (control >> 52 & 63) as u8);
            let full_name = code.split_whitespace().find(|word| !word.starts_with('@')).unwrap_or_default();
            let name = full_name.split('.').next().unwrap_or_default();
            let is_load = ["LD", "LDG", "LDL"].contains(&name) && counter < 6;
            assembly.instructions.push(Instruction {
                is_multiply_add: name == "FFMA" || (name == "HFMA2" && !code.contains("RZ, RZ")),
                is_matrix: name.ends_with("MMA"),
                traffic: Traffic { starts: u8::from(is_load) << counter, awaits, spares: 0 },
                target: code
                    .split_once("`(")
                    .filter(|_| name == "BRA")
                    .map(|(_, rest)| rest.trim_end_matches([')', ' ']).into()),
            });
        }
        assembly
    }

    pub fn instructions(&self) -> usize {
        self.instructions.len()
    }

    pub fn uses_matrix_units(&self) -> bool {
        self.instructions.iter().any(|instruction| instruction.is_matrix)
    }

    /// The loop with the most arithmetic, or failing that the most loads. A loop inside it is counted once.
    pub fn main_loop(&self) -> Option<Loop> {
        let loops = self.instructions.iter().enumerate().filter_map(|(end, instruction)| {
            let start = *self.labels.get(instruction.target.as_ref()?)?;
            (start < end).then(|| describe(&self.instructions[start..=end]))
        });
        loops.max_by_key(|it| (it.matrix_products, it.multiply_adds, it.loads, Reverse(it.instructions)))
    }
}

fn describe(body: &[Instruction]) -> Loop {
    // The counters of the loads that have started since the last wait.
    let (mut under_way, mut waits) = (Vec::new(), 0);
    // The second turn is counted, since the first can't wait for what the turn before it has started.
    for _ in 0..2 {
        waits = 0;
        for Instruction { traffic, .. } in body {
            if under_way.iter().filter(|&counter| counter & traffic.awaits != 0).count() > traffic.spares {
                waits += 1;
                under_way.clear();
            }
            under_way.extend((traffic.starts != 0).then_some(traffic.starts));
        }
    }
    let count = |test: fn(&Instruction) -> bool| body.iter().filter(|instruction| test(instruction)).count();
    Loop {
        instructions: body.len(),
        multiply_adds: count(|instruction| instruction.is_multiply_add),
        matrix_products: count(|instruction| instruction.is_matrix),
        loads: count(|instruction| instruction.traffic.starts != 0),
        waits,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amd_loop(body: &[&str]) -> Loop {
        let body: String = body.iter().map(|line| format!("\t{line} ; 00\n")).collect();
        Assembly::of_amd(&format!("BB0:\n\tv_fma_f32 v0\nBB1:\n{body}\ts_cbranch_scc1 BB1\n")).main_loop().unwrap()
    }

    #[test]
    fn loads_that_are_under_way_together_share_a_wait() {
        let (load, all, older) = ("buffer_load_b32 v1", "s_waitcnt vmcnt(0)", "s_waitcnt vmcnt(1)");
        assert_eq!(amd_loop(&[load, all, load, all]).waits, 2);
        assert_eq!(amd_loop(&[load, load, older, all]).waits, 1);
        let prefetching = amd_loop(&[all, "v_fmac_f32_e32 v0", "s_nop 0", load]);
        assert_eq!(prefetching, Loop { instructions: 4, multiply_adds: 1, matrix_products: 0, loads: 1, waits: 1 });
    }

    #[test]
    fn nvidias_waits_are_read_from_the_second_word() {
        let line = |code: &str, counter: u64, awaits: u64| {
            format!("  /*0010*/  {code} ;  /* 0x00 */\n   /* {:#018x} */\n", counter << 46 | awaits << 52)
        };
        let body = [
            line("@P0 LDG.E R2, [R4]", 2, 0),
            line("LDS R3, [R5]", 1, 0),
            line("HMMA.16816.F32 R8, R3", 7, 1 << 1),
            line("FFMA R0, R2, R3, R0", 7, 1 << 2),
            line("@!P1 BRA `(.L_x_0)", 7, 0),
        ];
        let found = Assembly::of_nvidia(&format!(".L_x_0:\n{}", body.concat())).main_loop();
        assert_eq!(found, Some(Loop { instructions: 5, multiply_adds: 1, matrix_products: 1, loads: 1, waits: 1 }));
    }
}
