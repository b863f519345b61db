//! What the library does to each process that loads it.

use undying_os::arena::Heap;
use undying_runtime::session;

#[global_allocator]
static HEAP: Heap = Heap;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;

extern "C" fn on_load() {
    session::on_load();
}
