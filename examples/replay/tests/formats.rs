//! Web servers' logs, and packed files.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use super::{LOG, WINDOW, assert_fails, figures, run, run_as};

const LIMIT: &str = "--limit 1/10s";
/// What each web log below holds.
const REQUESTS: &str = "\
t,host
2024-01-31T23:59:58Z,192.0.2.1
2024-01-31T23:59:59Z,2001:db8::1
2024-02-01T00:00:03Z,192.0.2.1
2024-02-01T00:00:09Z,192.0.2.1
";
const COMMON: &str = r#"192.0.2.1 - - [31/Jan/2024:18:59:58 -0500] "GET /a,b HTTP/1.1" 200 5
2001:db8::1 - Ann Lee [31/Jan/2024:23:59:59 +0000] "GET /\"a\" 404 [1] \\" 404 -
192.0.2.1 - Ann Lee [01/Feb/2024:05:30:03 +0530] "GET /\"a\" 404 [1] \\" 404 7
192.0.2.1 - - [01/Feb/2024:00:00:09 +0000] "\x16\x03\x22" 400 7
"#;
const IIS: &str = "\
#Software: Microsoft Internet Information Services 10.0
#Version: 1.0
#Date: 2024-01-31 23:59:58
#Fields: date time c-ip cs-username cs(User-Agent)
2024-01-31 23:59:58 192.0.2.1 - \"a,b
2024-01-31 23:59:59 2001:db8::1 ann c\"
#Software: Microsoft Internet Information Services 10.0
#Fields: c-ip cs-username date time
192.0.2.1 ann 2024-02-01 00:00:03
192.0.2.1 - 2024-02-01 00:00:09
";
const CLOUDFRONT: &str = "\
#Version: 1.0
#Fields: date time c-ip cs(User-Agent)
2024-01-31\t23:59:58\t192.0.2.1\ta b
2024-01-31\t23:59:59\t2001:db8::1\t-
2024-02-01\t00:00:03\t192.0.2.1\t
2024-02-01\t00:00:09\t192.0.2.1\t-
";
const W3C: &str = "--time date --time time";

fn as_people_save(file: &str) -> [String; 8] {
    [
        file.into(),
        file.replace('\n', "\r\n"),
        file.replace('\n', "\r"),
        file.replace('\n', "\n\n \t\r\n"),
        file.replace('\n', "  \n "),
        file.trim_end().into(),
        format!("\u{feff}{file}"),
        format!("\n\n{file}"),
    ]
}

#[track_caller]
fn assert_holds_the_requests(file: &str, options: &str) {
    let expected = run(REQUESTS, &format!("--time t --key host {LIMIT}")).unwrap();
    assert!(expected.contains("1  \"192.0.2.1\""), "{expected}");
    for file in as_people_save(file) {
        let report = run(&file, &format!("{options} {LIMIT}"));
        assert_eq!(report.as_ref(), Ok(&expected), "{file:?}");
    }
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_access_log_is_read_in_the_common_and_the_combined_format() {
    for file in [
        COMMON.into(),
        COMMON.replace('\n', " \"-\" \"Agent [en] \\\"x\\\"\"\n"),
        COMMON.replace('\n', " \"-\" \"curl\" \"192.0.2.9\" rt=0.003\n"),
        COMMON.replace(' ', "  "),
        COMMON.replace("01/Feb/2024:00:00:09 +0000", "2024-02-01T00:00:09+00:00"),
    ] {
        assert_holds_the_requests(&file, "--access-log --key host");
        assert_fails(&file, "--time t", &["--access-log in place of --time"]);
    }
}

#[test]
fn each_column_of_an_access_log_is_a_key_and_a_dash_is_none() {
    for (column, key, without) in [
        ("user", "Ann Lee", 2),
        ("Request", r#"GET /\"a\" 404 [1] \\"#, 0),
        ("status", "404", 0),
        ("bytes", "7", 1),
    ] {
        let report = figures(COMMON, &format!("--access-log --key {column} {LIMIT}"));
        assert_eq!(report["most_refused"], json!([{"key": key, "refused": 1}]));
        assert_eq!(report["rows_without_key"], without);
    }
    let unknown = format!("--access-log --key ip {LIMIT}");
    assert_fails(COMMON, &unknown, &["\"host\", \"user\", \"request\""]);
}

#[test]
fn a_line_that_is_not_one_request_is_named() {
    let line = COMMON.lines().next().unwrap();
    for (bad, cause) in [
        (line[..30].into(), "time in brackets"),
        (line[..50].into(), "never closed"),
        (line[..line.len() - 2].into(), "status"),
        (line.replace("/a,b", "/\"a\" b"), "status"),
        (format!("{line} \"-\" \"cur{line}"), "two requests"),
        (format!("example.com:443 {line}"), "virtual host"),
        (format!("192.0.2.7, {line}"), "before the time"),
        (line.replace("Jan", "01"), "--format"),
    ] {
        for end in ["\n", "\r\n", "\r"] {
            let file = format!("{line}\n\n{bad}\n{line}\n").replace('\n', end);
            assert_fails(file, "--access-log", &["line 3: ", cause]);
        }
    }
    let numeric = line.replace("Jan", "01");
    let report = figures(numeric, "--access-log --format %d/%m/%Y:%T~%z");
    assert_eq!(report["rows"], 1);
}

#[test]
fn a_fields_line_names_the_columns_of_the_rows_below_it() {
    for (file, options) in [
        (IIS, ""),
        (IIS, " --skip 2 --delimiter ~"),
        (CLOUDFRONT, ""),
        (CLOUDFRONT, " --delimiter tab"),
    ] {
        assert_holds_the_requests(file, &format!("{W3C} --key c-ip{options}"));
    }
    let report = figures(IIS, &format!("{W3C} --key cs-username {LIMIT}"));
    assert_eq!([&report["rows_without_key"], &report["refused"]], [2, 1]);

    assert_fails(IIS, "--time t", &["line 4: ", "one of \"date\", \"time\""]);
    let agent = format!("{W3C} --key cs(User-Agent) {LIMIT}");
    assert_fails(IIS, &agent, &["line 8: ", "no column"]);
    for (row, cause) in [("#a - 2024-02-01", "cut short"), ("a b c d e", "5 fields")] {
        assert_fails(format!("{IIS}{row}"), W3C, &["line 11: ", cause]);
    }
}

#[test]
fn the_advice_for_a_fields_line_with_commas_works() {
    let file = format!("#Version: 15\n#Fields: {LOG}");
    assert_fails(&file, WINDOW, &["try --skip 1"]);
    assert_eq!(
        figures(&file, &format!("{WINDOW} --skip 1")),
        figures(LOG, WINDOW)
    );
}

#[test]
fn every_member_of_a_gzip_file_is_read() {
    let json_lines = "{\"t\":1}\n{\"t\":2}\r{\"t\":30}\n";
    for (name, file, options) in [
        ("csv", LOG, WINDOW),
        ("jsonl", json_lines, WINDOW),
        ("log.1", COMMON, "--access-log"),
        ("log", CLOUDFRONT, W3C),
    ] {
        let expected = run_as(name, file, options).unwrap();
        let members = [&file[..3], "", &file[3..20], &file[20..]].map(gzip);
        for (packed, suffix) in [(gzip(file), "gz"), (members.concat(), "GZ")] {
            let report = run_as(&format!("{name}.{suffix}"), packed, options);
            assert_eq!(report.as_ref(), Ok(&expected));
        }
    }
}

#[test]
fn files_that_were_joined_may_each_have_a_header() {
    let members = [
        "\u{feff}t,id\n1,a\n",
        "\u{feff}t,id\r\n2,a\r\n",
        "t,id\n3,a",
    ];
    assert_eq!(
        run_as("csv.gz", members.map(gzip).concat(), WINDOW).unwrap(),
        run("t\n1\n2\n3\n", WINDOW).unwrap()
    );
    assert_eq!(figures("0,1\n0,1\n", "--time 0 --unit s")["rows"], 1);
}

#[test]
fn a_damaged_or_misnamed_gzip_file_is_an_error() {
    let long = gzip(&format!("t,id\n{}", format!("1,{:999}\n", "a").repeat(99)));
    for packed in [gzip(LOG), long] {
        let mut wrong_checksum = packed.clone();
        wrong_checksum[packed.len() - 6] ^= 1;
        for file in [
            &packed[..packed.len() - 20],
            &packed[..packed.len() - 4],
            &wrong_checksum,
            LOG.as_bytes(),
        ] {
            let error = run_as("csv.gz", file, WINDOW).unwrap_err();
            assert!(error.contains("as gzip"), "{error}");
        }
        for options in [WINDOW, "--access-log"] {
            assert_fails(&packed, options, &["not UTF-8", ".gz"]);
        }
    }
}
