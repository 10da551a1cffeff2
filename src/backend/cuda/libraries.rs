//! Loads NVRTC and cuBLAS, of a version that the driver runs. Several may be installed.
//!
//! This file depends on nothing else in the crate, so that tests can build it alone.

/// The major versions of CUDA whose libraries we can call, newest first.
const MAJORS: [i32; 2] = [13, 12];

/// The files in which `library` may be, the best first. One that is newer than the `driver` would not work, so those
/// come last, and only serve to say so.
pub(crate) fn files(library: &str, driver: i32, windows: bool) -> Vec<String> {
    let file = |major: i32| match (windows, library) {
        (true, "nvrtc") => format!("nvrtc64_{major}0_0.dll"),
        (true, _) => format!("{library}64_{major}.dll"),
        (false, _) => format!("lib{library}.so.{major}"),
    };
    let (suitable, too_new): (Vec<i32>, Vec<i32>) = MAJORS.iter().partition(|&&major| major <= driver);
    let unversioned = (!windows).then(|| format!("lib{library}.so"));
    suitable.into_iter().map(file).chain(unversioned).chain(too_new.into_iter().map(file)).collect()
}

/// Defines a table of a library's functions, each under its C name, with `load(file)`. All return `$status`.
macro_rules! functions {
    ($table:ident -> $status:ty { $($name:ident($($argument:ty),*);)* }) => {
        #[allow(non_snake_case)]
        #[derive(Clone, Copy)]
        struct $table {
            $($name: unsafe extern "C" fn($($argument),*) -> $status,)*
        }

        impl $table {
            /// `None` if the file is missing, or lacks one of the functions.
            fn load(file: &str) -> Option<$table> {
                // SAFETY: the file is NVIDIA's, and the signatures are those of its header. It is never unloaded.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new(file).ok()?);
                    Some($table { $($name: *library.get(stringify!($name)).ok()?,)* })
                }
            }
        }
    };
}
pub(crate) use functions;
