#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = undying_decoders::archive(input));
