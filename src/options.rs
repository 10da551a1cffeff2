//! What option types and builders share.
//!
//! Each has private fields and is only `Clone` and `Debug`, so that it can gain an option of any kind.

/// Defines setters, each of which sets the field of its name. A field may be an `Option` of the setter's type.
macro_rules! setters {
    ($($(#[$doc:meta])* $field:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $field(mut self, $field: $type) -> Self {
            self.$field = $field.into();
            self
        }
    )*};
}

pub(crate) use setters;
