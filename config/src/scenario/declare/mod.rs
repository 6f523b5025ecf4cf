//! Declares the keys of a TOML file once, and derives their reader, schema and reference page.
//!
//! A table is a struct inside [`keys!`](crate::keys), and each of its fields is one key.

mod distribution;
mod key;
mod reader;
pub mod reference;
pub mod values;

pub use distribution::DISTRIBUTION_FORMS;
pub use key::Key;
pub use reader::{Problem, from_toml};

/// Declares structs that serde reads with `deny_unknown_fields` and that schemars describes.
///
/// A field's type gives the key's unit and range, and its doc comment is the key's meaning in the
/// manual. What follows the type says what happens when the key is left out:
///
/// - `count: Whole<0> = 1` has a default, which is written as it would be in TOML.
/// - `of: Option<String> => "all"` becomes `None`, and the manual shows these words. They
///   are empty for a key that is simply off or unlimited.
/// - `size: Size` is required.
///
/// A table that several keys share has a `# title` in its doc comment, which names its type.
#[macro_export]
macro_rules! keys {
    ($($(#[$about:meta])* $visibility:vis struct $table:ident {
        $($(#[$meaning:meta])* $key:ident: $type:ty $(= $default:tt)? $(=> $unset:literal)?,)*
    })*) => {$(
        #[derive(schemars::JsonSchema)]
        #[schemars(deny_unknown_fields)]
        $(#[$about])*
        $visibility struct $table {$(
            $(#[$meaning])*
            $(#[schemars(extend("default" = $default))])?
            $(#[schemars(extend("x-unset" = $unset))])?
            pub $key: $type,
        )*}

        impl $table {
            /// The names of the keys, in the order of their declaration.
            #[allow(dead_code)]
            pub const KEYS: &[&str] = &[$(stringify!($key)),*];
        }

        impl<'de> serde::Deserialize<'de> for $table {
            fn deserialize<D: serde::Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
                #[derive(serde::Deserialize)]
                #[serde(deny_unknown_fields)]
                struct Written {
                    $($key: Option<$type>,)*
                }
                let written = Written::deserialize(table)?;
                Ok(Self {$(
                    $key: written.$key
                        $(.or_else(|| Some($crate::scenario::declare::from_toml(stringify!($default)))))?
                        $(.or_else(|| { let _ = $unset; Some(None) }))?
                        .ok_or_else(|| serde::de::Error::missing_field(stringify!($key)))?,
                )*})
            }
        }
    )*};
}

/// Declares newtypes that each read one of a few words, and hold the value that it stands for.
/// The text before the colon names the kind of thing in errors.
#[macro_export]
macro_rules! choices {
    ($($name:ident($type:ty), $kind:literal: $($word:literal => $value:expr),+;)*) => {$(
        #[derive(Clone, Copy, schemars::JsonSchema)]
        #[schemars(inline, extend("enum" = [$($word),+]))]
        pub struct $name(#[schemars(with = "String")] pub $type);

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(word: D) -> Result<Self, D::Error> {
                use $crate::scenario::declare::Problem;
                match String::deserialize(word)?.as_str() {
                    $($word => Ok(Self($value)),)+
                    other => Err(Problem::unknown($kind, other, &[$($word),+]).raise()),
                }
            }
        }
    )*};
}
