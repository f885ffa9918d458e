fn main() -> std::process::ExitCode {
    skip_mesas_device_layer();
    rtvm_cli::main(std::env::args_os().skip(1), None).into()
}

/// Outside a desktop session, the Vulkan layer in which Mesa looks for the display's GPU only prints errors.
#[allow(unsafe_code)]
fn skip_mesas_device_layer() {
    if ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"].iter().all(|name| std::env::var_os(name).is_none()) {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}
