//! These tests only ask for verdicts. None of them opens a connection or looks up a name.

use super::Denial::*;
use super::*;
use crate::egress::pattern::Host;

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

fn bound(text: &str) -> Bound {
    Bound::new(words(text).iter().map(|it| it.parse().unwrap()).collect()).unwrap()
}

fn rules(allow: &str, deny: &str) -> Rules {
    Rules::new(&words(allow), &words(deny), true).unwrap()
}

/// Checks each destination, which is `ADDRESS` or `NAME=ADDRESS`.
#[track_caller]
fn expect(bound: &Bound, rules: &Rules, destinations: &str, verdict: Result<(), Denial>) {
    let own = ["203.0.113.1", "10.0.0.1", "2001:db8::1"].map(|it| it.parse().unwrap());
    for text in words(destinations) {
        let (name, address) = text.split_once('=').map_or((None, &*text), |it| (Some(it.0), it.1));
        let to = Destination { name: name.map(String::from), address: address.parse().unwrap() };
        assert_eq!(bound.check(rules, &to, &own), verdict, "{text}");
    }
}

#[test]
fn no_list_opens_the_server_or_a_special_address_in_any_spelling() {
    let (bound, rules) = (bound("all ::/0 10.0.0.0/8 100.64.0.0/10 fc00::/7"), rules("all", ""));
    let v4 = "0.0.0.0 0.1.2.3 127.0.0.1 127.255.255.254 169.254.169.254 224.0.0.1 239.1.1.1 \
              255.255.255.255 100.100.100.200 168.63.129.16 192.0.0.192 203.0.113.1 10.0.0.1";
    for address in words(v4) {
        let [a, b, c, d] = address.parse::<std::net::Ipv4Addr>().unwrap().octets();
        let six_to_four = format!("2002:{a:x}{b:02x}:{c:x}{d:02x}::1");
        expect(&bound, &rules, &six_to_four, Err(Unreachable));
        for prefix in ["", "::", "::ffff:", "::ffff:0:", "64:ff9b::", "64:ff9b:1::", "2001::"] {
            let both = format!("{prefix}{address} a.example={prefix}{address}");
            expect(&bound, &rules, &both, Err(Unreachable));
        }
    }
    let v6 = ":: ::1 fe80::1 febf::1 fec0::1 ff02::1 fd00:ec2::254 fd20:ce::254 2001:db8::1";
    expect(&bound, &rules, v6, Err(Unreachable));
    let neighbours = "1.0.0.0 126.255.255.255 128.0.0.0 169.253.255.255 169.255.0.0 \
                      223.255.255.255 203.0.113.2 10.0.0.2 2001:db8::2 64:ff9b::203.0.113.2";
    expect(&bound, &rules, neighbours, Ok(()));
}

#[test]
fn a_private_address_needs_the_operator_to_name_it() {
    let private = "10.1.2.3 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.1 198.19.0.1 fd12::1 \
                   ::ffff:10.1.2.3 64:ff9b::10.1.2.3 a.example=10.1.2.3";
    for wide in ["all", "0.0.0.0/1 128.0.0.0/1 ::/0", "a.example", "10.2.0.0/16"] {
        expect(&bound(wide), &rules("all 10.0.0.0/8", ""), private, Err(Private));
    }
    expect(&bound("all"), &rules("", ""), "172.15.255.255 172.32.0.0 100.128.0.0", Ok(()));
    expect(
        &bound("10.1.0.0/16 fd12::1"),
        &rules("", ""),
        "10.1.2.3 ::ffff:10.1.0.0 fd12::1",
        Ok(()),
    );
}

#[test]
fn the_operators_bound_holds_whatever_a_sandbox_allows() {
    let (bound, rules) = (bound("192.0.2.0/25 A.Example. *.b.example"), rules("all", ""));
    let within = "192.0.2.127 a.example=198.51.100.1 x.y.b.example=198.51.100.1";
    expect(&bound, &rules, within, Ok(()));
    for name in ["x.a.example", "b.example", "xb.example", "a.example.c.example"] {
        expect(&bound, &rules, &format!("192.0.2.128 {name}=198.51.100.1"), Err(Operator));
    }
    expect(&Bound::default(), &rules, within, Err(Operator));
}

#[test]
fn allow_goes_before_deny_and_the_rest_is_allowed() {
    let (all, some) = (bound("all"), rules("192.0.2.1 a.example", "::ffff:192.0.2.0/120"));
    expect(&all, &some, "192.0.2.1 a.example=192.0.2.2 198.51.100.1", Ok(()));
    let denied = "192.0.2.2 ::ffff:192.0.2.2 64:ff9b::192.0.2.2 b.example=192.0.2.2";
    expect(&all, &some, denied, Err(Sandbox));
    for closed in [rules("", "0.0.0.0/0"), Rules::new(&[], &[], false).unwrap()] {
        expect(&all, &closed, "192.0.2.1 2001:db8::2 a.example=192.0.2.1", Err(Sandbox));
        assert!(closed.allow_nothing());
    }
    assert!(!rules("a.example", "0.0.0.0/0").allow_nothing() && !some.allow_nothing());
}

#[test]
fn a_name_is_looked_up_only_if_it_is_allowed_as_a_name() {
    for (operator, allow, deny, verdict) in [
        ("all", "", "192.0.2.0/24", Ok(())),
        ("*.example", "a.example", "0.0.0.0/0", Ok(())),
        ("192.0.2.0/24", "", "", Err(Operator)),
        ("all", "192.0.2.0/24 b.example", "0.0.0.0/0", Err(Sandbox)),
    ] {
        assert_eq!(bound(operator).check_name(&rules(allow, deny), "a.example"), verdict);
    }
}

#[test]
fn rules_beyond_the_bound_are_refused_by_name() {
    let narrow = bound("192.0.2.0/24 10.1.0.0/16 *.a.example b.example");
    let within = "192.0.2.128/25 10.1.2.3 *.a.example *.x.a.example x.a.example b.example";
    assert_eq!(narrow.admit(&rules(within, "0.0.0.0/0")), Ok(()));
    for beyond in words("0.0.0.0/0 192.0.2.0/23 10.0.0.0/8 a.example *.b.example 127.0.0.1/32") {
        assert!(narrow.admit(&rules(&beyond, "")).unwrap_err().contains(&beyond));
    }
    assert_eq!(bound("all").admit(&rules("0.0.0.0/0 ::/0 *.example", "")), Ok(()));
    assert!(Bound::new(vec!["169.254.0.0/16".parse().unwrap()]).is_err());
}

#[test]
fn what_is_no_address_range_or_name_is_refused() {
    let bad = "127.1 0x7f000001 2130706433 010.0.0.1 1.2.3.4/33 a..b * a.*.b *.1 http://a a:80 é.fr \
               fe80::1%eth0 [a]";
    for text in words(bad).into_iter().chain([String::new(), "a.".repeat(127) + "a"]) {
        assert!(text.parse::<Pattern>().is_err() && Host::parse(&text).is_none(), "{text}");
    }
    assert!(Rules::new(&[], &words("a.example"), true).unwrap_err().contains("is a name"));
    assert!(Rules::new(&vec!["a".into(); 8193], &[], true).unwrap_err().contains("16 KiB"));
}

#[test]
fn rules_are_the_same_after_a_restart() {
    let rules = rules("all 192.0.2.1 ::/0 a.example *.b.example", "0.0.0.0/0 2001:db8::/32");
    let text = serde_json::to_string(&rules).unwrap();
    assert_eq!(serde_json::from_str::<Rules>(&text).unwrap(), rules);
}
