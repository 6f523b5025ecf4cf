//! Reports: single HTML files that open offline. `page` and `chart` serve every kind of report.

mod chart;
mod page;
mod run;

pub use run::run;
