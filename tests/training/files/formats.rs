//! What Python writes loads here.

use std::fs;

use rushlight::prelude::*;

use super::{complaint, fixture, folder, for_python};
use crate::common::{device, floats};

/// A tensor's shape and elements. Asking for `f32` converts on the host, so no kernel is compiled.
fn contents(dict: &StateDict, name: &str, device: &Device) -> (Vec<usize>, Vec<f32>) {
    let tensor = dict.get(name, (device, DType::F32)).unwrap();
    (tensor.shape().into(), tensor.to_vec().unwrap())
}

fn counting(shape: &[usize]) -> (Vec<usize>, Vec<f32>) {
    (shape.into(), (0..shape.iter().product()).map(|n: usize| n as f32).collect())
}

#[test]
fn a_range_of_rows_loads_alone() -> Result<()> {
    let (device, mut made) = (device(), StateDict::new());
    made.insert("float16", &Tensor::arange(0..6, &device)?.view([2, 3])?)?;
    for dict in [StateDict::open(fixture("dtypes.safetensors"))?, StateDict::open(fixture("dtypes.pt"))?, made] {
        let rows = |range| dict.get_rows("float16", range, (&device, DType::F32));
        assert_eq!((rows(1..2)?.shape(), floats(&rows(1..2)?)), (&[1, 3][..], vec![3.0, 4.0, 5.0]));
        assert_eq!(rows(2..2)?.shape(), [0, 3]);
        assert!(rows(1..3).unwrap_err().to_string().contains("has no rows 1..3"));
    }
    Ok(())
}

#[test]
fn each_dtype_loads_or_is_refused_by_name_from_a_path_and_from_bytes() -> Result<()> {
    let device = device();
    for file in ["dtypes.safetensors", "dtypes.pt"] {
        for dict in [StateDict::open(fixture(file))?, StateDict::from_bytes(fs::read(fixture(file))?)?] {
            use DType::*;
            let names =
                ["float32", "float16", "bfloat16", "float64", "int32", "int64", "uint8", "int16", "float8_e4m3fn"];
            for (name, dtype) in names.into_iter().zip([F32, F16, BF16, F32, I32, I64, U8, I32, BF16]) {
                assert_eq!(
                    (dict.get(name, &device)?.dtype(), contents(&dict, name, &device)),
                    (dtype, counting(&[2, 3]))
                );
            }
            assert_eq!(dict.get("int64", &device)?.to_vec::<i32>()?, [0, 1, 2, 3, 4, 5]);
            assert_eq!(dict.get("float32", (&device, BF16))?.to_vec::<rushlight::bf16>()?[5].to_f32(), 5.0);
            assert_eq!(dict.get("float64", (&device, F16))?.to_vec::<rushlight::f16>()?[5].to_f32(), 5.0);
            assert_eq!(dict.get("bool", &device)?.to_vec::<bool>()?, [false, true, true, true, true, true]);
            assert_eq!(contents(&dict, "scalar", &device), (vec![], vec![2.5]));
            assert_eq!(contents(&dict, "empty", &device), counting(&[0, 3]));
            assert_eq!(dict.get("huge", &device)?.to_vec::<i64>()?, [1, 1 << 40]);
            for (name, cause) in [("huge", "1099511627776 doesn't fit in i32"), ("float", "no tensor")] {
                let message = complaint(dict.get(name, (&device, I32)));
                assert!(message.contains(&format!("{name:?}")) && message.contains(cause), "{message}");
            }
        }
    }
    assert_eq!(StateDict::open(fixture("dtypes.safetensors"))?.metadata()["note"], "né 字");
    Ok(())
}

#[test]
fn small_floats_and_other_integers_keep_their_values() -> Result<()> {
    let device = device();
    for file in ["foreign.safetensors", "foreign.pt"] {
        let dict = StateDict::open(fixture(file))?;
        let names: Vec<&str> = dict.names().filter(|name| !name.ends_with(".wide") && *name != "complex").collect();
        assert!(names.len() >= 8, "{names:?}");
        for name in names {
            let (got, want) = (dict.get(name, &device)?, dict.get(&format!("{name}.wide"), &device)?);
            let text = |x: &Tensor| match x.dtype().is_float() {
                true => format!("{:?}", floats(x)),
                false => format!("{:?}", x.to_vec::<i64>().unwrap()),
            };
            assert_eq!(text(&got), text(&want), "{name}");
        }
        assert!(complaint(dict.get("complex", &device)).contains("lacks"));
    }
    Ok(())
}

#[test]
fn a_nested_pickle_gives_dotted_names_views_and_metadata() -> Result<()> {
    let device = device();
    for file in ["nested.pt", "nested_protocol_5.pt"] {
        let dict = StateDict::open(fixture(file))?;
        let permuted = (0..4).flat_map(|column| (0..6).map(move |row| (4 * row + column) as f32));
        let wanted: [(&str, &[usize], Vec<f32>); 8] = [
            ("list.0", &[], vec![1.0]),
            ("list.1.0", &[], vec![2.0]),
            ("views.base", &[2, 3, 4], counting(&[24]).1),
            ("views.expanded", &[2, 4], [0.0, 1.0, 2.0, 3.0].repeat(2)),
            ("views.parameter", &[3], vec![1.0, 5.0, 9.0]),
            ("views.permuted", &[4, 2, 3], permuted.collect()),
            ("views.row", &[4], vec![20.0, 21.0, 22.0, 23.0]),
            ("views.stepped", &[2, 2, 2], vec![4.0, 7.0, 8.0, 11.0, 16.0, 19.0, 20.0, 23.0]),
        ];
        assert!(dict.names().eq(wanted.iter().map(|(name, ..)| *name)), "{dict:?}");
        // Converting to safetensors needs no device.
        let converted = StateDict::from_bytes(dict.to_bytes()?)?;
        for (name, shape, values) in wanted {
            assert_eq!(contents(&dict, name, &device), (shape.into(), values), "{name}");
            assert_eq!(contents(&converted, name, &device), contents(&dict, name, &device));
        }
        assert_eq!(
            Vec::from_iter(converted.metadata().iter().map(|(name, value)| format!("{name}={value}"))).join(" "),
            "3.epoch=-70000 3.lr=0.001 3.name=run betas=[0.9, 0.999] flag=true nothing=None seed=18446744073709551615 size=[2, 3, 4]"
        );
    }
    assert_eq!(Tensor::load(fixture("lone.pt"), &device)?.shape(), [2, 3]);
    assert!(complaint(Tensor::load(fixture("nested.pt"), &device)).contains("8 tensors"));
    Ok(())
}

#[test]
fn an_archive_that_another_tool_packed_again_holds_the_same() -> Result<()> {
    let mut original = zip::ZipArchive::new(fs::File::open(fixture("nested.pt"))?).unwrap();
    let mut packed = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let wide = zip::write::SimpleFileOptions::default().large_file(true);
    packed.set_comment("-".repeat(0xffff)).unwrap();
    packed.add_directory("größe", wide).unwrap();
    packed.start_file("__MACOSX/data.pkl", wide).unwrap();
    for index in (0..original.len()).rev() {
        let mut member = original.by_index(index).unwrap();
        packed.start_file(member.name().replacen("nested", "größe", 1), wide).unwrap();
        std::io::copy(&mut member, &mut packed)?;
    }
    let again = StateDict::from_bytes(packed.finish().unwrap().into_inner())?;
    assert_eq!(again.to_bytes()?, StateDict::open(fixture("nested.pt"))?.to_bytes()?);
    Ok(())
}

#[test]
fn shards_load_from_their_index_or_their_folder() -> Result<()> {
    let device = device();
    for path in ["sharded", "sharded/model.safetensors.index.json"] {
        let dict = StateDict::open(fixture(path))?;
        assert_eq!(contents(&dict, "weight", &device), counting(&[2, 3]));
        assert_eq!(contents(&dict, "bias", &device).1, [7.0, 8.0]);
    }
    let folder = folder("shards");
    fs::copy(fixture("sharded/one.safetensors"), folder.join("one"))?;
    let open = |map: &str| {
        fs::write(folder.join("index"), format!("\u{feff}{{\r\n \"weight_map\": {{{map}}}}}"))?;
        StateDict::open(folder.join("index"))
    };
    assert_eq!(open(r#""weight": "one""#)?.shape("weight"), Some(&[2, 3][..]));
    let cases = [
        (r#""a": "two""#, "two: it can't be read"),
        (r#""a": "one""#, "doesn't hold it"),
        (r#""a": "../one""#, "outside"),
        (r#""a": "index""#, "index of a sharded"),
    ];
    for (map, cause) in cases {
        assert!(complaint(open(map)).contains(cause), "{map}");
    }
    Ok(())
}

#[test]
fn the_contents_decide_the_format_whatever_the_length_of_a_header() -> Result<()> {
    let misnamed = folder("misnamed").join("weights.safetensors");
    fs::copy(fixture("nested.pt"), &misnamed)?;
    assert_eq!(StateDict::open(misnamed)?.names().len(), 8);
    // As bytes, these lengths start like a page, JSON, a pickle and gzip.
    for len in [0x3c, 0x7b, 0x280, 0x8b1f] {
        let header = format!("{:len$}", r#"{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#);
        let bytes = [&(len as u64).to_le_bytes(), header.as_bytes(), &[7]].concat();
        assert_eq!(StateDict::from_bytes(bytes)?.shape("a"), Some(&[1][..]));
    }
    Ok(())
}

#[cfg(feature = "numpy")]
#[test]
fn numpy_arrays_load_in_any_order_and_byte_order() -> Result<()> {
    let device = device();
    for file in ["arrays.npz", "compressed.npz"] {
        let dict = StateDict::open(fixture(file))?;
        for name in ["<f4", ">f4", ">f2", ">f8", ">i4", ">i8", "u1", "fortran"] {
            assert_eq!(contents(&dict, name, &device), counting(&[2, 3, 4]), "{name}");
        }
        assert_eq!(dict.get("bool", &device)?.to_vec::<bool>()?[..2], [false, true]);
        assert_eq!(contents(&dict, "scalar", &device), (vec![], vec![2.5]));
        assert_eq!(contents(&dict, "empty", &device), counting(&[0, 3]));
        for name in ["text", "objects", "records"] {
            assert!(complaint(dict.get(name, &device)).contains(&format!("{name:?} has the dtype")));
        }
    }
    assert_eq!(Tensor::load(fixture("fortran.npy"), &device)?.to_vec::<f32>()?, counting(&[24]).1);
    Ok(())
}

#[cfg(not(feature = "numpy"))]
#[test]
fn a_numpy_file_names_the_feature_that_it_needs() {
    assert!(complaint(StateDict::open(fixture("fortran.npy"))).contains("feature `numpy`"));
}

#[test]
fn what_is_written_reads_back_and_always_has_the_same_bytes() -> Result<()> {
    let (device, mut dict) = (device(), StateDict::new());
    let grid = Tensor::new([[0, 1, 2], [3, 4, 5]], &device)?.t()?;
    for dtype in [DType::Bool, DType::U8, DType::I32, DType::F16, DType::F32] {
        dict.insert(dtype.to_string(), &if dtype == DType::I32 { grid.clone() } else { grid.to_dtype(dtype)? })?;
    }
    dict.insert("scalar", &Tensor::new(2.5, &device)?)?;
    dict.insert("empty", &Tensor::zeros([0, 3], &device)?)?;
    dict.metadata_mut().insert("note".into(), "né 字".into());
    dict.save(for_python("arrays.safetensors"))?;
    let bytes = fs::read(for_python("arrays.safetensors"))?;
    assert!(
        bytes == pollster::block_on(dict.to_bytes_async())?
            && bytes == StateDict::from_bytes(bytes.clone())?.to_bytes()?
    );
    assert_eq!(
        contents(&StateDict::from_bytes(bytes.clone())?, "f16", &device),
        (vec![3, 2], vec![0.0, 3.0, 1.0, 4.0, 2.0, 5.0])
    );

    let mut half = StateDict::new();
    half.insert("bf16", &Tensor::new([1.5, -3.0], (&device, DType::BF16))?)?;
    half.save(for_python("bf16.safetensors"))?;
    #[cfg(feature = "numpy")]
    {
        dict.save_npz(for_python("arrays.npz"))?;
        let mut again = StateDict::open(for_python("arrays.npz"))?;
        *again.metadata_mut() = dict.metadata().clone();
        assert!(again.to_bytes()? == bytes);
        for name in dict.names() {
            let path = for_python(&format!("{name}.npy"));
            dict.get(name, &device)?.save_npy(&path)?;
            assert_eq!(contents(&StateDict::open(path)?, "tensor", &device), contents(&dict, name, &device));
        }
        assert!(complaint(half.save_npz(for_python("bf16.npz"))).contains("bf16 or an 8-bit float, which NumPy lacks"));
    }
    Ok(())
}

#[test]
fn tensors_are_found_among_whatever_else_a_script_has_saved() -> Result<()> {
    let device = device();
    for file in ["script.pt", "script_protocol_5.pt", "script_legacy.pt"] {
        let dict = StateDict::open(fixture(file))?;
        assert_eq!(
            Vec::from_iter(dict.names()),
            ["by_pair.[1, 2].0", "state_dict.bias", "state_dict.weight"],
            "{file}"
        );
        assert_eq!(floats(&dict.get("state_dict.weight", &device)?), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
        assert_eq!(floats(&dict.get("state_dict.bias", &device)?), [7.0, 8.0]);
        let notes = ["epoch", "others.0", "log"].map(|name| &dict.metadata()[name]);
        assert_eq!(notes, ["3", "<argparse.Namespace>", "<361801 items>"]);
    }
    assert_eq!(floats(&Tensor::load(fixture("legacy.pt"), &device)?), Vec::from_iter((0..24).map(|x| x as f32)));
    Ok(())
}

/// Python 2 writes strings as bytes, and an `OrderedDict` as a list of pairs.
#[test]
fn a_state_dict_from_python_2_loads() -> Result<()> {
    let pickles: [&[u8]; 6] = [
        b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}.",
        b"\x80\x02ccollections\nOrderedDict\n]](U\x01wctorch.nn.parameter\nParameter\nctorch._utils\n_rebuild_tensor\n",
        // The tensor is the last of a storage that is itself the last two of three elements.
        b"((U\x07storagectorch.cuda\nFloatStorage\nU\x017U\x06cuda:0\x8a\x01\x03U\x018K\x01K\x02\x87tQ",
        b"K\x01K\x01\x85K\x01\x85tR\x85R\x88\x85bea\x85R.",
        b"\x80\x02]U\x017a.\x03\0\0\0\0\0\0\0",
        bytemuck::cast_slice(&[1f32, 2.0, 3.0]),
    ];
    assert_eq!(floats(&StateDict::from_bytes(pickles.concat())?.get("w", &device())?), [3.0]);
    Ok(())
}
