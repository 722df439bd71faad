//! The fields that we use of etcd's messages. `()` stands for a message of which we use none.
//! <https://github.com/etcd-io/etcd/blob/v3.6.5/api/etcdserverpb/rpc.proto>
//!
//! An API server's keys are text, and no number here is negative. So they have the types `string`
//! and `uint64`, which are encoded as the original's `bytes` and `int64` are.

use prost::Message;

/// A key and its value.
#[derive(Message)]
pub struct KeyValue {
    /// The whole key.
    #[prost(string, tag = 1)]
    pub key: String,
    /// Its value.
    #[prost(bytes, tag = 5)]
    pub value: Vec<u8>,
    #[prost(int64, tag = 6)]
    pub(super) lease: i64,
}

impl KeyValue {
    /// Whether it has a lease, and so goes by itself.
    pub fn expires(&self) -> bool {
        self.lease != 0
    }
}

#[derive(Message)]
pub struct ResponseHeader {
    #[prost(uint64, tag = 2)]
    pub member_id: u64,
    #[prost(uint64, tag = 3)]
    pub revision: u64,
}

#[derive(Message)]
pub struct RangeRequest {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub range_end: String,
    #[prost(uint64, tag = 3)]
    pub limit: u64,
    #[prost(uint64, tag = 4)]
    pub revision: u64,
    #[prost(bool, tag = 8)]
    pub keys_only: bool,
    #[prost(bool, tag = 9)]
    pub count_only: bool,
}

#[derive(Message)]
pub struct RangeResponse {
    #[prost(message, required, tag = 1)]
    pub header: ResponseHeader,
    #[prost(message, repeated, tag = 2)]
    pub kvs: Vec<KeyValue>,
    #[prost(bool, tag = 3)]
    pub more: bool,
    #[prost(uint64, tag = 4)]
    pub count: u64,
}

#[derive(Message)]
pub struct PutRequest {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(bytes, tag = 2)]
    pub value: Vec<u8>,
}

#[derive(Message)]
pub struct DeleteRangeRequest {
    #[prost(string, tag = 1)]
    pub key: String,
    /// If empty, the range is that one key.
    #[prost(string, tag = 2)]
    pub range_end: String,
}

/// Exactly one field is set.
#[derive(Message)]
pub struct RequestOp {
    #[prost(message, optional, tag = 2)]
    pub request_put: Option<PutRequest>,
    #[prost(message, optional, tag = 3)]
    pub request_delete_range: Option<DeleteRangeRequest>,
}

#[derive(Message)]
pub struct TxnRequest {
    #[prost(message, repeated, tag = 2)]
    pub success: Vec<RequestOp>,
}

#[derive(Message)]
pub struct CompactionRequest {
    #[prost(uint64, tag = 1)]
    pub revision: u64,
    #[prost(bool, tag = 2)]
    pub physical: bool,
}

#[derive(Message)]
pub struct AlarmRequest {
    #[prost(int32, tag = 1)]
    pub action: i32,
    #[prost(uint64, tag = 2)]
    pub member_id: u64,
    #[prost(int32, tag = 3)]
    pub alarm: i32,
}

impl AlarmRequest {
    pub const DEACTIVATE: i32 = 2;
    pub const NOSPACE: i32 = 1;
}

#[derive(Message)]
pub struct StatusResponse {
    #[prost(message, required, tag = 1)]
    pub header: ResponseHeader,
    #[prost(uint64, tag = 3)]
    pub db_size: u64,
    #[prost(string, repeated, tag = 8)]
    pub errors: Vec<String>,
}
