#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    undying_decoders::handshake(input);
});
