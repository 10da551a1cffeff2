//! Reads Fashion-MNIST's IDX files. `data/README.md` credits the ones that are built in.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

pub const SIDE: usize = 28;
pub const CLASSES: [&str; 10] =
    ["T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"];

const FILES: [(&str, &[u8]); 4] = [
    ("train-images-idx3-ubyte", include_bytes!("data/train-images-idx3-ubyte.gz")),
    ("train-labels-idx1-ubyte", include_bytes!("data/train-labels-idx1-ubyte.gz")),
    ("t10k-images-idx3-ubyte", include_bytes!("data/t10k-images-idx3-ubyte.gz")),
    ("t10k-labels-idx1-ubyte", include_bytes!("data/t10k-labels-idx1-ubyte.gz")),
];

pub struct Images {
    pixels: Vec<u8>,
    labels: Vec<u8>,
}

impl Images {
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn pixels(&self, index: usize) -> &[u8] {
        &self.pixels[index * SIDE * SIDE..][..SIDE * SIDE]
    }

    pub fn label(&self, index: usize) -> usize {
        self.labels[index].into()
    }
}

/// The training and the test images in `folder`, or the built-in ones.
pub fn load(folder: Option<&Path>) -> Result<(Images, Images), String> {
    let read = |index: usize, item: &[usize]| {
        let (name, source) = open(folder, FILES[index])?;
        let data = read_idx(source, item).map_err(|problem| format!("{name}: {problem}"))?;
        Ok::<_, String>((name, data))
    };
    let images = |first: usize| {
        let ((images_name, pixels), (labels_name, labels)) = (read(first, &[SIDE, SIDE])?, read(first + 1, &[])?);
        let count = pixels.len() / (SIDE * SIDE);
        if count != labels.len() {
            return Err(format!("{images_name} holds {count} images, but {labels_name} holds {} labels", labels.len()));
        }
        match labels.iter().position(|&label| usize::from(label) >= CLASSES.len()) {
            Some(index) => {
                Err(format!("{labels_name}: label {index} is {}, and the classes are 0 to 9", labels[index]))
            }
            None => Ok(Images { pixels, labels }),
        }
    };
    Ok((images(0)?, images(2)?))
}

/// A file's name for messages, and its bytes.
fn open(folder: Option<&Path>, (stem, built_in): (&str, &'static [u8])) -> Result<(String, Box<dyn BufRead>), String> {
    let Some(folder) = folder else { return Ok((stem.into(), Box::new(built_in))) };
    if !folder.is_dir() {
        return Err(format!(
            "{} is not a folder: --data takes the folder that holds {stem} and the others",
            folder.display()
        ));
    }
    // Some unpacking tools turn the dash before "idx" into a dot, or put the file in a folder of its name.
    let dotted = stem.replace("-idx", ".idx");
    let names = [stem.into(), format!("{stem}.gz"), format!("{dotted}.gz"), format!("{stem}/{stem}"), dotted];
    let path = names.iter().map(|name| folder.join(name)).find(|path| path.is_file());
    let path = path.ok_or_else(|| format!("{} is missing, with or without .gz", folder.join(stem).display()))?;
    let file = File::open(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok((path.display().to_string(), Box::new(BufReader::new(file))))
}

/// The bytes of an IDX file whose items have the shape `item`. Its contents, not its name, tell whether it is gzipped.
fn read_idx(mut source: Box<dyn BufRead>, item: &[usize]) -> Result<Vec<u8>, String> {
    let describe = |error: io::Error| match error.kind() {
        io::ErrorKind::UnexpectedEof => "the file is truncated".into(),
        _ => format!("it can't be read: {error}"),
    };
    let gzipped = source.fill_buf().map_err(describe)?.starts_with(&[0x1f, 0x8b]);
    let mut source: Box<dyn Read> = if gzipped { Box::new(MultiGzDecoder::new(source)) } else { source };
    let mut word = || {
        let mut bytes = [0; 4];
        source.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes) as usize).map_err(describe)
    };

    let (magic, expected) = (word()?, 0x801 + item.len());
    if magic != expected {
        let what = if item.is_empty() { "labels" } else { "images" };
        return Err(format!("it is not an IDX file of {what}: it starts with {magic:#010x}, not {expected:#010x}"));
    }
    let count = word()?;
    let shape = item.iter().map(|_| word()).collect::<Result<Vec<_>, _>>()?;
    if shape != item {
        return Err(format!("its images are {shape:?} pixels, not {item:?}"));
    }
    let (size, mut data) = (count as u64 * item.iter().product::<usize>() as u64, Vec::new());
    source.take(size + 1).read_to_end(&mut data).map_err(describe)?;
    match data.len() as u64 {
        length if length < size => {
            Err(format!("the file is truncated: {count} items need {size} bytes, and it has {length}"))
        }
        length if length > size => Err(format!("it goes on after the {count} items that its header announces")),
        0 => Err("it holds no items".into()),
        _ => Ok(data),
    }
}
