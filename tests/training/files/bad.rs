//! Files that are damaged, hostile or something else. None of this needs a device.

use std::fs;
use std::io::{Cursor, Write};

use rushlight::prelude::*;
use zip::write::SimpleFileOptions;

use super::memory::peak;
use super::{complaint, fixture, folder};

type Case = (Vec<u8>, &'static str);

fn read(name: &str) -> Vec<u8> {
    fs::read(fixture(name)).unwrap()
}

fn safetensors(header: &str, data: usize) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; data]].concat()
}

fn archive(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer
            .start_file(*name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::STORE))
            .unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// An archive of one member that claims to be a deflated stream of `size` bytes.
fn inflating(name: &str, stream: &[u8], size: u32) -> Vec<u8> {
    let mut bytes = archive(&[(name, stream)]);
    let directory = bytes.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap();
    bytes[directory + 10] = 8;
    bytes[directory + 24..][..4].copy_from_slice(&size.to_le_bytes());
    bytes
}

/// An archive with one byte of its only member's record in the directory replaced.
fn with_record_byte(place: usize, byte: u8) -> Vec<u8> {
    let mut bytes = archive(&[("x/data.pkl", b"")]);
    let directory = bytes.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap();
    bytes[directory + place] = byte;
    bytes
}

/// PyTorch's archive of a pickle, with one storage of 16 bytes.
fn pickled(parts: &[&[u8]]) -> Vec<u8> {
    archive(&[("x/data.pkl", &[b"\x80\x02", &parts.concat()[..], b"."].concat()), ("x/data/0", &[0; 16])])
}

/// The instructions for a vector of floats in a storage.
fn view(key: u8, offset: i32, size: i32, stride: i32) -> Vec<u8> {
    let start = b"ctorch._utils\n_rebuild_tensor_v2\n((\x8c\x07storagectorch\nFloatStorage\n\x8c\x01";
    let [offset, size, stride] = [offset, size, stride].map(i32::to_le_bytes);
    [&start[..], &[key], b"\x8c\x03cpuK\x04tQJ", &offset, b"J", &size, b"\x85J", &stride, b"\x85tR"].concat()
}

fn other_things() -> Vec<Case> {
    vec![
        (vec![], "it is empty"),
        (vec![200, 1, 0], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 46807446\n".into(), "Git LFS pointer"),
        (b"<!DOCTYPE html><html><title>404</title></html>".into(), "HTML"),
        (b"\xef\xbb\xbf\r\n <html lang=\"en\">Sign in</html>".into(), "HTML"),
        (b"Entry not found".into(), "\"Entry not found\""),
        (br#"{"error":"Invalid credentials"}"#.into(), "Invalid credentials"),
        (br#"{"aaaa":{"b":1}}"#.into(), "JSON with no weight_map"),
        (vec![0; 4096], "not a safetensors, PyTorch or NumPy file"),
        (archive(&[("readme.txt", b"hello")]), "neither PyTorch's nor NumPy's"),
    ]
}

fn bad_safetensors() -> Vec<Case> {
    let whole = read("sharded/one.safetensors");
    let entry =
        |name, shape, offsets| format!(r#""{name}":{{"dtype":"F32","shape":[{shape}],"data_offsets":[{offsets}]}}"#);
    let file = |entries: &[String], data| safetensors(&format!("{{{}}}", entries.join(",")), data);
    vec![
        (whole[..whole.len() - 1].into(), "truncated: its tensors take 24 bytes, and it holds 23"),
        (whole[..20].into(), "truncated"),
        ([&whole[..], &[0]].concat(), "goes on for 1 bytes"),
        ([&[0xff; 8], &whole[8..]].concat(), "its header claims 18446744073709551615"),
        (safetensors(&format!("{{{}}}", " ".repeat(32 << 20)), 0), "the limit is 33554432"),
        (file(&[entry("a", "1000000000", "0,4000000000")], 4), "truncated"),
        (file(&[entry("a", "1000000000", "0,4")], 4), "the size of the tensor \"a\" is wrong"),
        (file(&[entry("a", "4294967296,4294967296", "0,0")], 0), "the size of the tensor \"a\" is wrong"),
        (file(&[entry("a", "1", "4,0")], 4), "the size of the tensor \"a\" is wrong"),
        (file(&[entry("a", "-1", "0,4")], 4), "entry for the tensor \"a\""),
        (file(&[entry("a", "2", "0,8"), entry("b", "2", "4,12")], 12), "\"b\" overlap"),
        (file(&[r#""__metadata__":{"a":1}"#.into()], 0), "metadata"),
        (safetensors(&format!("{{\"a\":{}", "[".repeat(100_000)), 0), "not valid JSON"),
    ]
}

fn bad_pickles() -> Vec<Case> {
    let (whole, mut flipped) = (read("nested.pt"), read("nested.pt"));
    let storage = whole.windows(4).position(|window| window == 23f32.to_le_bytes()).unwrap();
    flipped[storage] ^= 1;
    // Each list holds the one before it twice.
    let doubling: Vec<u8> = (0..30).flat_map(|n| [b'h', n, 0x86, b'q', n + 1]).collect();
    vec![
        (whole[..whole.len() / 2].into(), "truncated zip archive"),
        (flipped, "checksum"),
        (with_record_byte(0, 0), "damaged zip archive"),
        (with_record_byte(8, 1), "\"x/data.pkl\" is encrypted"),
        (with_record_byte(10, 12), "a method other than deflate"),
        (with_record_byte(25, 1), "\"x/data.pkl\" goes past its end"),
        (with_record_byte(42, 1), "damaged zip archive"),
        (read("whole_model.pt"), "torch.nn.modules.linear.Linear, and only tensors"),
        (read("namespace.pt"), "convert it in Python"),
        (read("legacy.pt")[..read("legacy.pt").len() - 1].into(), "goes past its end"),
        (read("legacy.pt")[..200].into(), "ends too soon"),
        (b"\x80\x02}q\x00X\x01\x00\x00\x00aK\x01s.".into(), "a bare pickle"),
        (archive(&[("x/data.pkl", b""), ("x/constants.pkl", b"")]), "TorchScript"),
        (pickled(&[b"cposix\nsystem\n\x8c\x04true\x85R"]), "holds posix.system"),
        (pickled(&[b"\x8c\x08builtins\x8c\x04eval\x93"]), "holds builtins.eval"),
        (pickled(&[b"X\xff\xff\xff\x7f"]), "ends too soon"),
        (pickled(&[b"h\x05"]), "never stored"),
        (pickled(&[b"Nr\xff\xff\xff\xffR"]), "wrong operands"),
        (pickled(&[b"]q\x00h\x00a"]), "in a circle"),
        (pickled(&[b"N", &[0x85; 100_000]]), "nested more than 32 deep"),
        (pickled(&[b"N\x85q\x00", &doubling]), "unfolds too far"),
        (pickled(&[&[b'N'; 2_000_000]]), "too large"),
        (pickled(&[&view(b'0', 1, 4, 1)]), "goes past the 16 bytes of its storage"),
        (pickled(&[&view(b'0', 0, i32::MAX, i32::MAX)]), "goes past the 16 bytes"),
        (pickled(&[&view(b'0', 3, 2, -1)]), "makes no sense"),
        (pickled(&[&view(b'1', 0, 4, 1)]), "has no storage"),
        (pickled(&[&view(b'0', 0, 1 << 30, 0)]), "would expand to 4294967296"),
        (inflating("x/data.pkl", &[3, 0], 4_000_000_000), "would expand to 4000000000"),
        (inflating("x/data.pkl", &[3, 0], 100 << 20), "the limit is 33554432"),
        (inflating("x/data.pkl", &[3, 0], 30 << 20), "promises 31457280 bytes, and holds 0"),
    ]
}

fn bad_arrays() -> Vec<Case> {
    let whole = read("fortran.npy");
    let npy = |shape: &str| {
        let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n");
        [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat()
    };
    let cases: Vec<Case> = vec![
        (whole[..whole.len() - 1].into(), "truncated"),
        (whole[..40].into(), "its header is truncated"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".into(), "the limit is 10000"),
        (npy("(1000000000000,)"), "truncated"),
        (npy("(4294967296, 4294967296)"), "too large"),
        (npy("(0x100000000, 0x100000000)"), "plain numbers"),
        (npy("(-1,)"), "negative"),
        (npy(&"(".repeat(5000)), "lacks"),
    ];
    cases.into_iter().filter(|_| cfg!(feature = "numpy")).collect()
}

#[test]
fn a_bad_file_is_named_with_its_fault_under_a_memory_cap() {
    if cfg!(target_os = "linux") && std::env::var_os(super::CHILD).is_none() {
        return super::assert_passes(super::child("ulimit -d 262144", "capped"));
    }
    let path = folder("bad").join("model.bin");
    for (bytes, cause) in [other_things, bad_safetensors, bad_pickles, bad_arrays].into_iter().flat_map(|cases| cases())
    {
        fs::write(&path, &bytes).unwrap();
        let (message, held) = peak(|| complaint(StateDict::open(&path).and_then(|dict| dict.to_bytes())));
        assert!(message.starts_with(path.to_str().unwrap()) && message.contains(cause), "{message}\nlacks: {cause}");
        // Names are made until they pass their limit.
        let allowed = if cause == "unfolds too far" { 32 } else { 2 + (bytes.len() as isize >> 14) };
        assert!(held <= allowed, "{held} MiB for {message}");
    }
    assert!(complaint(StateDict::open(folder("bad"))).contains("holds none of model.safetensors"));
    assert_eq!(StateDict::from_bytes(pickled(&[&view(b'0', 1, 2, 2)])).unwrap().shape("tensor"), Some(&[2][..]));
}

/// The pickle is changed inside an archive with the right checksum, so that it is really read.
#[test]
fn no_change_of_one_byte_and_no_truncation_panics() {
    let mut pickle = Vec::new();
    let mut nested = zip::ZipArchive::new(Cursor::new(read("nested.pt"))).unwrap();
    std::io::copy(&mut nested.by_name("nested/data.pkl").unwrap(), &mut pickle).unwrap();
    let in_archive = |pickle: Vec<u8>| archive(&[("x/data.pkl", &pickle), ("x/data/0", &[0; 96])]);
    type Wrap = fn(Vec<u8>) -> Vec<u8>;
    let files: [(Vec<u8>, Wrap); 4] = [
        (pickle, in_archive),
        (pickled(&[&view(b'0', 1, 2, 2)]), |bytes| bytes),
        (read("sharded/one.safetensors"), |bytes| bytes),
        (read("fortran.npy"), |bytes| bytes),
    ];
    let (mut accepted, mut refused) = (0, 0);
    for (whole, wrap) in files {
        for place in 0..whole.len() {
            let with = |byte: u8| [&whole[..place], &[byte], &whole[place + 1..]].concat();
            for bytes in [whole[..place].into(), with(0), with(0xff), with(whole[place] ^ 1), with(b'9')] {
                match StateDict::from_bytes(wrap(bytes)).and_then(|dict| dict.to_bytes()) {
                    Ok(_) => accepted += 1,
                    failed => refused += usize::from(!complaint(failed).is_empty()),
                }
            }
        }
    }
    assert!(accepted > 100 && refused > 1000, "{accepted} accepted, {refused} refused");
}
