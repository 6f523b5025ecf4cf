//! Reports: single HTML files that open offline. `page` and `chart` serve every kind of report.

mod chart;
mod comparison;
mod page;
mod run;

pub use comparison::comparison;
pub use run::run;
