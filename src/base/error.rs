//! The crate's one error type.

use std::fmt::Display;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. Each message is one line that names the cause and, where there is one,
/// the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields hold")]
pub enum Error {
    /// An op got a tensor of the wrong shape.
    #[error("{op}: expected {expected}, got {got}")]
    Shape { op: &'static str, expected: String, got: String },
    /// An op got an axis that the tensor does not have.
    #[error("{op}: expected {expected}, got {got}")]
    Axis { op: &'static str, expected: String, got: String },
    /// An op got an index out of range. On a device this is noticed when the result is read.
    #[error("{op}: expected {expected}, got {got}")]
    Index { op: &'static str, expected: String, got: String },
    /// An op got a tensor of the wrong storage type.
    #[error("{op}: expected {expected}, got {got}")]
    DType { op: &'static str, expected: String, got: String },
    /// Any other argument or option is invalid.
    #[error("{op}: expected {expected}, got {got}")]
    Argument { op: &'static str, expected: String, got: String },

    /// The GPU was asked for and there is none.
    #[error("no GPU adapter: {reason}")]
    NoAdapter { reason: String },
    /// The device is gone. Every later call on it fails too.
    #[error("the device was lost ({reason}); create a new device and load again, or use the CPU back end")]
    DeviceLost { reason: String },
    /// The driver refused a shader or a command, or computed a known answer wrongly.
    #[error("the GPU failed: {message}; the CPU back end avoids this driver")]
    Gpu { message: String },
    /// The device has too little memory.
    #[error("out of memory: {message}")]
    OutOfMemory { message: String },
    /// A tensor is past the device's limit for one buffer.
    #[error("a tensor of {bytes} bytes is past this device's limit of {limit} bytes for one tensor")]
    TooLarge { bytes: u64, limit: u64 },
    /// Values left the range of their storage type, or gradients kept on being NaN or infinite.
    #[error("{message}")]
    Overflow { message: String },

    /// A file could not be read or written.
    #[error("{file}: {cause}")]
    Io { file: String, cause: std::io::Error },
    /// A file, a folder or a model does not exist, or may not be read.
    #[error("{file}: {cause}")]
    NotFound { file: String, cause: String },
    /// A file's content is damaged or is not what its name promises.
    #[error("{file}: {cause}")]
    Format { file: String, cause: String },
    /// A valid file asks for something that is not implemented.
    #[error("{file}: {cause}")]
    Unsupported { file: String, cause: String },
    /// A download failed.
    #[error("{file}: {cause}")]
    Network { file: String, cause: String },
    /// The tokens do not fit in the model's context. Of a long text, only some are counted.
    #[error(
        "{tokens} or more tokens do not fit in the context of {context}; shorten the text, or raise the context if the model allows"
    )]
    Context { tokens: usize, context: usize },
    /// One of several texts cannot be embedded or ranked, most often because it is too long. Its code is `context`.
    #[error("{op}: texts[{index}] {cause}")]
    Text { op: &'static str, index: usize, cause: String },
}

/// `to_string`, compiled once for all types.
fn text(value: &dyn Display) -> String {
    value.to_string()
}

macro_rules! op_errors {
    ($($name:ident => $variant:ident),*) => {$(
        pub(crate) fn $name(op: &'static str, expected: impl Display, got: impl Display) -> Self {
            Self::$variant { op, expected: text(&expected), got: text(&got) }
        }
    )*};
}

macro_rules! file_errors {
    ($($name:ident => $variant:ident),*) => {$(
        pub(crate) fn $name(file: impl Display, cause: impl Display) -> Self {
            Self::$variant { file: text(&file), cause: text(&cause) }
        }
    )*};
}

impl Error {
    /// A name for the kind of error, which stays the same when messages are reworded.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Shape { .. } => "shape",
            Self::Axis { .. } => "axis",
            Self::Index { .. } => "index",
            Self::DType { .. } => "dtype",
            Self::Argument { .. } => "argument",
            Self::NoAdapter { .. } => "no-adapter",
            Self::DeviceLost { .. } => "device-lost",
            Self::Gpu { .. } => "gpu",
            Self::OutOfMemory { .. } => "out-of-memory",
            Self::TooLarge { .. } => "too-large",
            Self::Overflow { .. } => "overflow",
            Self::Io { .. } => "io",
            Self::NotFound { .. } => "not-found",
            Self::Format { .. } => "format",
            Self::Unsupported { .. } => "unsupported",
            Self::Network { .. } => "network",
            Self::Context { .. } | Self::Text { .. } => "context",
        }
    }

    /// Whether it is the device that has failed, and not one piece of work.
    pub(crate) fn concerns_device(&self) -> bool {
        matches!(self, Self::DeviceLost { .. } | Self::Gpu { .. })
    }

    op_errors!(shape => Shape, axis => Axis, index => Index, dtype => DType, argument => Argument);
    file_errors!(not_found => NotFound, format => Format, unsupported => Unsupported);

    /// For `map_err`: names the file that an I/O error is about.
    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn io(file: &std::path::Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { file: file.display().to_string(), cause }
    }
}
