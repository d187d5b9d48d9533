//! The choices in the protocol that a root makes for its whole tree.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use std::str::FromStr;

pub const BUFFERS_MAX: u32 = 10_000;

#[derive(Args, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[command(next_help_heading = "Protocol")]
pub struct Tuning {
    /// Tasks that a node keeps at hand, for each kind
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(BUFFERS_MAX)))]
    pub buffers: u32,
    /// Tasks asked for beyond the buffers, to cover idle slots and round trips
    #[arg(long, value_name = "auto|N", default_value = "auto")]
    pub lookahead: Lookahead,
    /// Send to several children at once where their links work side by side, or to one only
    #[arg(long, value_enum, default_value = "auto")]
    pub ports: Ports,
    /// Finish each transfer even when a better child asks
    #[arg(long)]
    pub no_interrupt: bool,
    /// Which child is fed first
    #[arg(long, value_enum, default_value = "bandwidth")]
    pub order: Order,
    /// The paper's rules for growing buffers. Only the simulator sets it.
    #[arg(skip)]
    pub growing: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Tuning {
            buffers: 3,
            lookahead: Lookahead::Auto,
            ports: Ports::Auto,
            no_interrupt: false,
            order: Order::Bandwidth,
            growing: false,
        }
    }
}

impl Tuning {
    /// These, except where `own` departs from the default.
    pub fn overridden_by(self, own: Tuning) -> Tuning {
        fn pick<T: PartialEq>(own: T, default: T, inherited: T) -> T {
            if own == default { inherited } else { own }
        }
        let default = Tuning::default();
        Tuning {
            buffers: pick(own.buffers, default.buffers, self.buffers),
            lookahead: pick(own.lookahead, default.lookahead, self.lookahead),
            ports: pick(own.ports, default.ports, self.ports),
            order: pick(own.order, default.order, self.order),
            no_interrupt: own.no_interrupt || self.no_interrupt,
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lookahead {
    Auto,
    Fixed(u32),
}

impl FromStr for Lookahead {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(count) if count <= BUFFERS_MAX => Ok(Lookahead::Fixed(count)),
            _ if text.eq_ignore_ascii_case("auto") => Ok(Lookahead::Auto),
            _ => Err(format!("give `auto` or a count up to {BUFFERS_MAX}")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Ports {
    Auto,
    #[value(name = "1")]
    One,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Order {
    /// The fastest link
    Bandwidth,
    /// The fastest computer
    Compute,
    /// The oldest request
    Fifo,
}
