//! Connections, and the commands of both versions.

use std::collections::{HashMap, VecDeque};

use crate::group::Group;
use crate::message::{Message, Version};
use crate::space::Refusal;
use crate::{MAX_KEY, MAX_NAME, MAX_VALUE, Process, Stage, Violation};

/// A byte stream from a launched process. The caller numbers those of each process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Connection {
    pub process: u32,
    pub number: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Send(Connection, Vec<u8>),
    Abort { rank: u32, code: i32, reason: String },
}

#[derive(Default)]
struct Client {
    input: Vec<u8>,
    version: Version,
    rank: Option<u32>,
}

/// What is needed to answer a request, perhaps much later.
struct Asker {
    connection: Connection,
    version: Version,
    rank: u32,
    request: Message,
}

pub struct Server {
    name: String,
    group: Group,
    clients: HashMap<Connection, Client>,
    /// By rank.
    seats: Vec<Option<Connection>>,
    in_barrier: HashMap<u32, Asker>,
    awaiting_node_keys: Vec<Asker>,
    outputs: VecDeque<Output>,
}

/// Version 1 names each answer in its own way.
fn answer_name(version: Version, command: &str) -> String {
    match (version, command) {
        (Version::Two, _) => format!("{command}-response"),
        (_, "init") => "response_to_init".into(),
        (_, "barrier_in") => "barrier_out".into(),
        (_, "finalize") => "finalize_ack".into(),
        (_, "get_maxes" | "get_appnum" | "get_my_kvsname" | "get_universe_size") => {
            command[4..].into()
        }
        _ => format!("{}_result", command.trim_end_matches("_name")),
    }
}

impl Asker {
    fn command(&self) -> &str {
        self.request.text("cmd").or(self.request.text("mcmd")).unwrap_or_default()
    }

    fn field(&self, name: &str) -> Result<&[u8], Refusal> {
        self.request.bytes(name).ok_or("missing_field")
    }

    fn header(&self, code: i32) -> Message {
        let answer = Message::new(answer_name(self.version, self.command()));
        let thread = self.request.bytes("thrid").into_iter();
        thread.fold(answer, |answer, id| answer.with_bytes("thrid", id)).with("rc", code)
    }

    fn success(&self) -> Message {
        self.header(0)
    }

    fn failure(&self, why: Refusal) -> Message {
        self.header(-1).with(if self.version == Version::One { "msg" } else { "errmsg" }, why)
    }

    fn found(&self, name: &str, value: Option<Vec<u8>>) -> Message {
        match (self.version, value) {
            (Version::One, Some(value)) => {
                self.success().with("msg", "success").with_bytes(name, &value)
            }
            (Version::One, None) => self.failure("key_not_found"),
            (Version::Two, Some(value)) => {
                self.success().with("found", "TRUE").with_bytes(name, &value)
            }
            (Version::Two, None) => self.success().with("found", "FALSE"),
        }
    }
}

impl Server {
    /// `name` is the job's, and that of its key-value space.
    pub fn new(name: &str, processes: &[Process]) -> Server {
        let group = Group::new(processes);
        Server {
            name: name.into(),
            seats: vec![None; group.members.len()],
            group,
            clients: HashMap::new(),
            in_barrier: HashMap::new(),
            awaiting_node_keys: Vec::new(),
            outputs: VecDeque::new(),
        }
    }

    /// How far each rank of a launched process has got.
    pub fn stages(&self, process: u32) -> impl Iterator<Item = Stage> {
        let ranks = self.group.ranks_of_process[process as usize].clone();
        ranks.map(|rank| self.group.members[rank as usize].stage)
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// A connection opens with its first bytes. After an error, it is of no more use.
    pub fn handle_input(&mut self, connection: Connection, bytes: &[u8]) -> Result<(), Violation> {
        self.clients.entry(connection).or_default().input.extend(bytes);
        while let Some(client) = self.clients.get_mut(&connection) {
            // A program that starts anew on an old connection begins in version 1.
            if client.input.starts_with(b"cmd=") {
                client.version = Version::One;
            }
            let Some(request) = Message::take(client.version, &mut client.input)? else { break };
            let (version, rank) = (client.version, client.rank);
            let mut asker = Asker { connection, version, rank: 0, request };
            asker.rank = match (rank, asker.command()) {
                (_, "") => return Err(Violation::Malformed),
                (Some(rank), _) => rank,
                (None, "init" | "initack") => self.seat(connection)?,
                (None, command) => {
                    return Err(Violation::BeforeInit(command.chars().take(40).collect()));
                }
            };
            self.handle(asker);
        }
        Ok(())
    }

    /// Its rank may connect again.
    pub fn handle_close(&mut self, connection: Connection) {
        if let Some(rank) = self.clients.remove(&connection).and_then(|client| client.rank) {
            self.seats[rank as usize] = None;
            self.forget_requests(rank);
        }
    }

    fn forget_requests(&mut self, rank: u32) {
        self.in_barrier.remove(&rank);
        self.awaiting_node_keys.retain(|asker| asker.rank != rank);
    }

    /// Ranks that have never connected are taken first, and then those that were cut short.
    fn seat(&mut self, connection: Connection) -> Result<u32, Violation> {
        let ranks = self.group.ranks_of_process.get(connection.process as usize).cloned();
        let free = ranks.into_iter().flatten().filter(|&rank| self.seats[rank as usize].is_none());
        let rank = free.min_by_key(|&rank| self.group.members[rank as usize].stage as u8);
        let rank = rank.ok_or(Violation::NoFreeRank)?;
        self.seats[rank as usize] = Some(connection);
        self.clients.entry(connection).or_default().rank = Some(rank);
        Ok(rank)
    }

    fn send(&mut self, asker: &Asker, answer: Message) {
        self.outputs.push_back(Output::Send(asker.connection, answer.encode(asker.version)));
    }

    fn handle(&mut self, asker: Asker) {
        let is_awaited =
            asker.request.text("wait").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        match asker.command() {
            "initack" => self.introduce(&asker),
            "abort" => self.abort(&asker),
            "barrier_in" | "kvs-fence" => self.enter_barrier(asker),
            "info-getnodeattr" if is_awaited => self.awaiting_node_keys.push(asker),
            // Only the last of a request's parts is answered.
            "spawn" if asker.request.bytes("spawnssofar") != asker.request.bytes("totspawns") => {}
            _ => {
                let answer = self.answer(&asker).unwrap_or_else(|why| asker.failure(why));
                self.send(&asker, answer);
            }
        }
        for asker in std::mem::take(&mut self.awaiting_node_keys) {
            match self.group.node_space(asker.rank).get(asker.field("key").unwrap_or_default()) {
                None => self.awaiting_node_keys.push(asker),
                value => self.send(&asker, asker.found("value", value)),
            }
        }
    }

    /// A client that came through `PMI_PORT` does not know who it is.
    fn introduce(&mut self, asker: &Asker) {
        self.send(asker, Message::new("initack"));
        for (name, value) in [("size", self.seats.len() as u32), ("rank", asker.rank), ("debug", 0)]
        {
            self.send(asker, Message::new("set").with(name, value));
        }
    }

    fn abort(&mut self, asker: &Asker) {
        let code = asker.request.text("exitcode").and_then(|code| code.parse().ok()).unwrap_or(1);
        let reason =
            ["msg", "message", "error_msg"].iter().find_map(|name| asker.request.text(name));
        let reason = reason.unwrap_or_default().replace("\\ ", " ");
        self.outputs.push_back(Output::Abort { rank: asker.rank, code, reason });
    }

    fn enter_barrier(&mut self, asker: Asker) {
        let released = self.group.enter_barrier(asker.rank);
        self.in_barrier.insert(asker.rank, asker);
        for rank in released {
            self.in_barrier.remove(&rank).inspect(|asker| self.send(asker, asker.success()));
        }
    }

    fn init(&mut self, asker: &Asker) -> Result<Message, Refusal> {
        let (version, number, minor) = match asker.request.text("pmi_version") {
            Some("1") => (Version::One, 1, 1),
            Some("2") => (Version::Two, 2, 0),
            _ => return Err("unsupported_version"),
        };
        self.clients.entry(asker.connection).or_default().version = version;
        self.forget_requests(asker.rank);
        self.group.init(asker.rank);
        // Clients read this one by position.
        let answer = Message::new("response_to_init").with("pmi_version", number);
        Ok(answer.with("pmi_subversion", minor).with("rc", 0))
    }

    fn answer(&mut self, asker: &Asker) -> Result<Message, Refusal> {
        let (size, success) = (self.seats.len(), asker.success());
        let member = self.group.member(asker.rank);
        let (author, appnum) = (member.author, member.process.appnum);
        let job = asker.request.text("kvsname").or(asker.request.text("jobid"));
        if job.is_some_and(|job| !job.is_empty() && job != self.name) {
            return Err("no_such_job");
        }
        let (key, value) = (asker.field("key"), asker.field("value"));
        let service = asker.field("service").or(asker.field("name"));
        let group = &mut self.group;
        Ok(match asker.command() {
            "init" => self.init(asker)?,
            "fullinit" => (success.with("pmi-version", 2).with("pmi-subversion", 0))
                .with("rank", asker.rank)
                .with("size", size)
                .with("appnum", appnum)
                .with("debugged", "FALSE")
                .with("pmiverbose", "FALSE"),
            "get_maxes" => (success.with("kvsname_max", MAX_NAME))
                .with("keylen_max", MAX_KEY)
                .with("vallen_max", MAX_VALUE),
            "get_appnum" => success.with("appnum", appnum),
            "get_universe_size" => success.with("size", size),
            "get_my_kvsname" => success.with("kvsname", &self.name),
            "job-getid" => success.with("jobid", &self.name),
            "put" | "kvs-put" => group.values.put(author, key?, value?).map(|()| success)?,
            "get" | "kvs-get" | "info-getjobattr" => asker.found("value", group.values.get(key?)),
            "info-putnodeattr" => {
                group.node_space(asker.rank).put(author, key?, value?).map(|()| success)?
            }
            "info-getnodeattr" => asker.found("value", group.node_space(asker.rank).get(key?)),
            "publish_name" | "name-publish" => {
                group.services.put(author, service?, asker.field("port")?).map(|()| success)?
            }
            "unpublish_name" | "name-unpublish" => {
                group.services.remove(service?).map(|()| success)?
            }
            "lookup_name" => asker.found("port", group.services.get(service?)),
            "name-lookup" => {
                // Slurm's client looks for one field, and MPICH's for the other.
                let port = group.services.get(service?).ok_or("key_not_found")?;
                asker.found("port", Some(port.clone())).with_bytes("value", &port)
            }
            "finalize" => {
                group.member(asker.rank).stage = Stage::Finalized;
                success
            }
            _ => return Err("unsupported_command"),
        })
    }
}
