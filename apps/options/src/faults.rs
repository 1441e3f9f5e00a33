//! The faults that `placewire run --fault` can ask for, as `EFFECT[=VALUE][@WHEN]`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::units;

/// The names of `ibv_wc_status`, in its order.
const STATUSES: [&str; 22] = [
    "success",
    "loc_len_err",
    "loc_qp_op_err",
    "loc_eec_op_err",
    "loc_prot_err",
    "wr_flush_err",
    "mw_bind_err",
    "bad_resp_err",
    "loc_access_err",
    "rem_inv_req_err",
    "rem_access_err",
    "rem_op_err",
    "retry_exc_err",
    "rnr_retry_exc_err",
    "loc_rdd_viol_err",
    "rem_inv_rd_req_err",
    "rem_abort_err",
    "inv_eecn_err",
    "inv_eec_state_err",
    "fatal_err",
    "resp_timeout_err",
    "general_err",
];

/// What goes wrong, and when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    /// What goes wrong.
    pub effect: Effect,
    /// At which of the events that the effect concerns.
    pub when: When,
}

/// What goes wrong. A status is an `ibv_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// The connection dies in place of a request.
    Disconnect,
    /// A request of the send queue fails.
    SendError(u32),
    /// A receive fails.
    ReceiveError(u32),
    /// A completion comes so much later.
    Late(Duration),
    /// The port goes down in place of a request, for so long or for good.
    PortDown(Option<Duration>),
    /// A registration fails.
    Register,
}

/// At which events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    /// At each.
    Always,
    /// At the one with this number, from 1 on.
    Nth(u64),
    /// At each, with this chance.
    Percent(f64),
}

fn status(text: &str) -> Result<u32, String> {
    let name = text.trim().replace('-', "_");
    let name = name.trim_start_matches("ibv_wc_").trim_end_matches("_err");
    let found = (0..).zip(STATUSES).skip(1).find(|it| it.1.trim_end_matches("_err") == name);
    found
        .map(|found| found.0)
        .ok_or_else(|| "name an error of ibv_wc_status, such as rem_access_err".into())
}

fn when(text: &str) -> Result<When, String> {
    let Some(percent) = text.trim().strip_suffix('%') else {
        let number = units::count(text, 1..=usize::MAX);
        let wrong = |_| "after @, write a number from 1 on, or a chance such as 5%".into();
        return number.map(|number| When::Nth(number as u64)).map_err(wrong);
    };
    let chance = percent.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    chance.map(When::Percent).ok_or_else(|| "a chance is from 0% to 100%".into())
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let (effect, time) = text.split_once('@').map_or((&*text, None), |it| (it.0, Some(it.1)));
        let (name, value) = effect.split_once('=').map_or((effect, None), |it| (it.0, Some(it.1)));
        let effect = match (name.trim().replace('_', "-").as_str(), value) {
            ("disconnect", None) => Effect::Disconnect,
            ("send-error", _) => Effect::SendError(status(value.unwrap_or(""))?),
            ("receive-error" | "recv-error", _) => {
                Effect::ReceiveError(status(value.unwrap_or(""))?)
            }
            ("late", Some(time)) => Effect::Late(units::seconds(time)?),
            ("late", None) => return Err("say how late, as in late=20ms".into()),
            ("port-down", _) => Effect::PortDown(value.map(units::seconds).transpose()?),
            ("register", None) => Effect::Register,
            (name @ ("disconnect" | "register"), Some(_)) => {
                return Err(format!("{name} takes no value; for the tenth time, write {name}@10"));
            }
            _ => {
                let known = "disconnect, send-error, receive-error, late, port-down and register";
                return Err(format!("the faults are {known}"));
            }
        };
        Ok(Self { effect, when: time.map_or(Ok(When::Always), when)? })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.effect {
            Effect::Disconnect => f.write_str("disconnect"),
            Effect::SendError(status) => write!(f, "send-error={}", STATUSES[status as usize]),
            Effect::ReceiveError(status) => {
                write!(f, "receive-error={}", STATUSES[status as usize])
            }
            Effect::Late(_) => f.write_str("late"),
            Effect::PortDown(_) => f.write_str("port-down"),
            Effect::Register => f.write_str("register"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_means_the_same_however_it_is_typed() {
        let wanted = Fault { effect: Effect::SendError(10), when: When::Nth(5) };
        for text in [
            "send-error=rem_access_err@5",
            " Send_Error = IBV_WC_REM_ACCESS_ERR @ 5 ",
            "send-error=rem-access@5",
        ] {
            assert_eq!(text.parse(), Ok(wanted), "{text}");
        }
        let late =
            Fault { effect: Effect::Late(Duration::from_millis(20)), when: When::Percent(0.5) };
        assert_eq!("late=20ms@0.5 %".parse(), Ok(late));
    }

    #[test]
    fn a_wrong_one_names_its_cause() {
        for (text, cause) in [
            ("", "the faults are"),
            ("disconnect=10", "disconnect@10"),
            ("disconnect@0", "from 1 on"),
            ("register@101%", "0% to 100%"),
            ("register@nan%", "0% to 100%"),
            ("send-error=success", "ibv_wc_status"),
            ("late", "late=20ms"),
        ] {
            assert!(text.parse::<Fault>().is_err_and(|error| error.contains(cause)), "{text}");
        }
    }
}
