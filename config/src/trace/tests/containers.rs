//! Compressed files, and Parquet. The Python tests read what pandas, polars and DuckDB write.

use proptest::prelude::*;

use super::*;
use crate::trace::write_parquet;

const CSV: &str = "sandbox,workload,start_s,duration_s\n'=a,x,0.5,1.234\nb,,1774745.995000001,2\n";

fn parquet(csv: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_parquet(&mut csv.as_bytes(), &mut bytes).unwrap();
    bytes
}

#[test]
fn a_table_is_the_same_in_every_container() {
    let zstd = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    let (top, rest) = CSV.as_bytes().split_at(20);
    let expected = trace(CSV);
    for bytes in [
        [zstd(top), zstd(rest)].concat(),
        parquet(CSV),
        gzipped(&parquet(CSV)),
        zstd(&parquet(CSV)),
    ] {
        let found = trace(bytes);
        assert_eq!((&found.parts, &found.stats), (&expected.parts, &expected.stats));
    }
    assert_eq!(names(&expected), ["=a", "b"]);
}

#[test]
fn a_file_that_is_cut_off_is_refused() {
    for whole in [zstd::encode_all(CSV.as_bytes(), 1).unwrap(), parquet(CSV)] {
        let error = read_with(&whole[..whole.len() - 3], &skipping()).unwrap_err();
        assert!(error.contains("cannot read") && error.contains("t.csv"), "{error}");
    }
}

#[test]
fn a_bad_row_of_parquet_is_named_by_its_number_and_an_empty_one_is_counted() {
    let bytes = parquet("start_s,duration_s\n0,1\n,\n5,-1\n");
    let error = read_with(&bytes, &Options::default()).unwrap_err();
    assert!(error.contains("t.csv:3") && error.contains("is negative"), "{error}");
    assert_eq!(read_with(&bytes, &skipping()).unwrap().skipped_rows, 2);
}

proptest! {
    #![proptest_config(properties::config())]

    #[test]
    fn any_damage_to_parquet_gives_a_sound_trace_or_an_error(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut bytes = parquet(CSV);
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        properties::assert_sound_or_refused(&bytes);
    }
}
