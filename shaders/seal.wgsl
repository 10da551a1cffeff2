// The last dispatch of a pass, which shows that the pass ran to its end. See `src/backend/wgpu/ledger.rs`.

struct Account {
    total: u32,
    credit: u32,
}

@group(0) @binding(0) var<uniform> serial: u32;
@group(0) @binding(1) var<storage, read_write> account: Account;

@compute @workgroup_size(1)
fn main() {
    account = Account(account.total + serial + account.credit, 0u);
}
