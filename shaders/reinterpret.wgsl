// Copies words.

fn each(i: u32) { $write(i, $read(i)); }
