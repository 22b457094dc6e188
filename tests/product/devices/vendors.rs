//! AMD, Intel and Apple, on fixture trees.

mod sleep;

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::fixture::{GIB, MIB, Machine, each, fields};

/// Adds `card<number>` with its render node, and files below its PCI device.
fn card(machine: &Machine, number: u32, driver: &str, address: &str, files: &[(&str, u64)]) {
    for node in [format!("card{number}"), format!("card{number}-DP-1"), format!("renderD{}", 128 + number)] {
        machine.write(
            &format!("sys/class/drm/{node}/device/uevent"),
            format!("DRIVER={driver}\nPCI_SLOT_NAME={address}"),
        );
    }
    machine.write(&format!("dev/dri/renderD{}", 128 + number), "");
    for (name, value) in files {
        machine.write(&format!("sys/class/drm/card{number}/device/{name}"), value);
    }
}

fn instinct(machine: &Machine, number: u32, bus: u32, node: u32) {
    let files = [
        ("mem_info_vram_total", 64 * GIB),
        ("mem_info_vram_used", (40 + u64::from(number)) * GIB),
        ("mem_info_vis_vram_used", GIB),
        ("mem_info_gtt_total", 250 * GIB),
        ("mem_info_gtt_used", 15 * MIB),
        ("gpu_busy_percent", 97),
        ("hwmon/hwmon3/temp2_input", 61_000),
        ("hwmon/hwmon3/power1_average", 212_000_000),
        ("hwmon/hwmon3/power1_cap", 300_000_000),
    ];
    card(machine, number, "amdgpu", &format!("0000:{bus:02x}:00.0"), &files);
    machine.write(&format!("sys/class/drm/card{number}/device/product_name"), "AMD Instinct MI210");
    machine.write(&format!("sys/class/kfd/kfd/topology/nodes/{node}/gpu_id"), 5000 + node);
    machine.write(
        &format!("sys/class/kfd/kfd/topology/nodes/{node}/properties"),
        format!("location_id {}\ndomain 0", bus << 8),
    );
}

fn client(machine: &Machine, pid: u32, descriptor: u32, id: u32, memory: &str) {
    machine.process(pid, 1, "python", "");
    machine.open(pid, descriptor, "/dev/dri/renderD128", &format!("pos:\t0\ndrm-client-id:\t{id}\n{memory}"));
}

#[test]
fn amd_cards_come_in_rocms_order_with_processes_from_kfd_or_fdinfo() {
    let machine = Machine::new();
    instinct(&machine, 0, 0x03, 3);
    instinct(&machine, 1, 0xc1, 2);
    machine.write("sys/class/kfd/kfd/proc/100/vram_5003", 38 * GIB);
    machine.write("sys/class/kfd/kfd/proc/100/vram_5002", 0);
    client(&machine, 100, 5, 7, "drm-resident-vram:\t512 MiB");
    for duplicate in [5, 6] {
        client(&machine, 101, duplicate, 8, "drm-memory-vram:\t524288 KiB\ndrm-memory-gtt: \t2048 KiB");
    }
    let devices = &machine.status(&[])["devices"];
    assert_eq!(each(devices, "used_bytes"), json!([41 * GIB, 40 * GIB]));
    assert_eq!(
        fields(
            &devices[1],
            "label backend name total_bytes utilization_percent temperature_celsius power_watts power_limit_watts"
        ),
        json!(["rocm:1", "amd", "AMD Instinct MI210", 64 * GIB, 97, 61, 212, 300])
    );
    assert_eq!(devices[0]["processes"], json!([]));
    assert_eq!(each(&devices[1]["processes"], "used_bytes"), json!([38 * GIB, 512 * MIB]));
}

/// A GPU with VRAM and GTT as `(used, total)` in MiB, and these further files, on a host with 120 GiB free.
fn amd_gpu(vram: Option<(u64, u64)>, gtt: (u64, u64), signs: &[&str]) -> Machine {
    let machine = Machine::new();
    card(&machine, 0, "amdgpu", "0000:03:00.0", &signs.iter().map(|name| (*name, 1)).collect::<Vec<_>>());
    for (region, (used, total)) in vram.map(|vram| ("vram", vram)).into_iter().chain([("gtt", gtt)]) {
        machine.write(&format!("sys/class/drm/card0/device/mem_info_{region}_used"), used * MIB);
        machine.write(&format!("sys/class/drm/card0/device/mem_info_{region}_total"), total * MIB);
    }
    machine.write("proc/meminfo", "MemTotal: 209715200 kB\nMemAvailable: 125829120 kB");
    machine
}

#[track_caller]
fn assert_memory(machine: &Machine, unified: bool, [used, total, limit]: [u64; 3]) {
    let devices = &machine.status(&[])["devices"];
    assert_eq!(devices.as_array().unwrap().len(), 1);
    let seen = fields(&devices[0], "unified used_bytes total_bytes limit_bytes");
    assert_eq!(seen, json!([unified, used * MIB, total * MIB, limit * MIB]));
}

const APU: &[&str] = &["hwmon/hwmon2/in1_label"];
const K: u64 = 1024;

#[test]
fn an_apu_with_a_large_carve_out_is_one_unified_device() {
    // With nothing in sysfs to tell, as much in RAM as this does.
    for signs in [APU, &[]] {
        let machine = amd_gpu(Some((200, 8 * K)), (64 * K, 110 * K), signs);
        assert_memory(&machine, true, [64 * K + 200, 118 * K, 110 * K + 200]);
    }
    assert_memory(&amd_gpu(Some((200, 8 * K)), (20, 110 * K), APU), true, [220, 118 * K, 110 * K + 200]);
}

#[test]
fn an_apu_has_no_more_room_than_ram_has() {
    for (vram, carved) in [(Some((256, 512)), (256, 512)), (None, (0, 0))] {
        let machine = amd_gpu(vram, (6 * K, 32 * K), if vram.is_some() { APU } else { &[] });
        machine.write("proc/meminfo", "MemTotal: 67108864 kB\nMemAvailable: 2097152 kB");
        assert_memory(&machine, true, [6 * K + carved.0, 32 * K + carved.1, 8 * K + carved.0]);
    }
}

#[test]
fn an_apu_is_measured_in_the_memory_that_rocm_allocates_from() {
    assert_memory(&amd_gpu(Some((90 * K, 96 * K)), (20, 16 * K), APU), false, [90 * K, 96 * K, 96 * K]);
    // Older kernels always offer the VRAM, and some later ones never.
    for (vram, offered, unified, figures) in
        [(8 * K, 8 * K, false, [7 * K, 8 * K, 8 * K]), (96 * K, 16 * K, true, [8 * K, 112 * K, 23 * K])]
    {
        let machine = amd_gpu(Some((7 * K, vram)), (K, 16 * K), APU);
        let node = "sys/class/kfd/kfd/topology/nodes/1";
        machine.write(&format!("{node}/gpu_id"), 5001);
        machine.write(&format!("{node}/properties"), "drm_render_minor 128");
        machine.write(
            &format!("{node}/mem_banks/0/properties"),
            format!("heap_type 1\nsize_in_bytes {}", offered * MIB),
        );
        assert_memory(&machine, unified, figures);
    }
}

#[test]
fn a_small_card_is_no_apu_whatever_it_maps_of_ram() {
    for (signs, gtt_used) in [(&["hwmon/hwmon2/freq2_input"][..], 9 * K), (&["board_info"], 9 * K), (&[], 20)]
    {
        assert_memory(&amd_gpu(Some((1900, 2 * K)), (gtt_used, 32 * K), signs), false, [1900, 2 * K, 2 * K]);
    }
}

#[test]
fn a_card_that_a_container_was_not_given_is_left_out_and_a_resetting_one_is_unhealthy() {
    let machine = Machine::new();
    instinct(&machine, 0, 0x03, 2);
    instinct(&machine, 1, 0x04, 3);
    std::fs::remove_file(machine.home.path("dev/dri/renderD129")).unwrap();
    machine.write("sys/class/drm/card0/device/mem_info_vram_used", "");
    let devices = &machine.status(&[])["devices"];
    assert_eq!((each(devices, "health"), each(devices, "used_bytes")), (json!(["unhealthy"]), json!([null])));
}

#[test]
fn intel_cards_that_keep_their_totals_to_themselves_get_a_lower_bound() {
    for (driver, total, memory) in [
        (
            "i915",
            "lmem_total_bytes",
            "drm-total-local0:\t3 GiB\ndrm-resident-local0:\t2048 MiB\ndrm-resident-system0:\t4096",
        ),
        (
            "xe",
            "device/tile0/physical_vram_size_bytes",
            "drm-total-vram0:\t1 GiB\ndrm-total-vram1:\t1 GiB\ndrm-total-cycles-ccs:\t9000",
        ),
    ] {
        let machine = Machine::new();
        card(&machine, 0, driver, "0000:03:00.0", &[("hwmon/hwmon1/temp2_input", 55_000)]);
        machine.write(
            &format!("sys/class/drm/card0/{total}"),
            if driver == "xe" { "0x400000000" } else { "17179869184" },
        );
        client(&machine, 100, 5, 7, memory);
        client(&machine, 101, 5, 7, memory);
        let gpu = &machine.status(&[])["devices"][0];
        assert_eq!(
            fields(gpu, "label backend used_bytes total_bytes approximate unified temperature_celsius"),
            json!(["xpu:0", "intel", 2 * GIB, 16 * GIB, true, false, 55])
        );
        assert_eq!(
            each(&gpu["processes"], "pid"),
            json!([100]),
            "an inherited descriptor is the same client"
        );
    }
}

#[test]
fn an_intel_card_with_no_client_in_sight_is_not_taken_for_empty() {
    let machine = Machine::new();
    card(&machine, 0, "i915", "0000:03:00.0", &[]);
    machine.write("sys/class/drm/card0/lmem_total_bytes", "17179869184");
    let gpu = &machine.status(&[])["devices"][0];
    assert_eq!(fields(gpu, "label used_bytes percent health"), json!(["xpu:0", null, null, "degraded"]));
}

#[test]
fn mixed_vendors_appear_together_with_ids_of_their_own() {
    let machine = Machine::cards("gpu 0 used=1G\ngpu 1 used=2G");
    instinct(&machine, 1, 0x03, 2);
    card(&machine, 0, "i915", "0000:00:02.0", &[]);
    client(&machine, 100, 5, 7, "drm-resident-system0:\t300 MiB");
    let devices = &machine.status(&[])["devices"];
    assert_eq!(each(devices, "index"), json!([0, 1, 2, 3]));
    assert_eq!(each(devices, "label"), json!(["cuda:0", "cuda:1", "rocm:0", "xpu:0"]));
    assert_eq!(fields(&devices[3], "unified used_bytes"), json!([true, 300 * MIB]));
    assert_eq!(each(&machine.status(&["--backend", "amd"])["devices"], "backend"), json!(["amd"]));
    assert_eq!(each(&machine.status(&["--device", "1,2"])["devices"], "label"), json!(["cuda:1", "rocm:0"]));
}

const IOREG: &str = r#"#!/bin/sh
case "$*" in
*IOAccelerator) echo '  "model" = "Apple M2"
  "PerformanceStatistics" = {"Alloc system memory (driver)"=5,"Alloc system memory"=9663676416,"Device Utilization %"=64}';;
*) echo '  "IOUserClientCreator" = "pid 100, python"';;
esac"#;

#[test]
fn apple_silicon_is_read_through_ioreg() {
    let mut machine = Machine::new();
    machine.process(100, 1, "python", "");
    for (program, script) in [("bin/ioreg", IOREG), ("bin/sysctl", "#!/bin/sh\necho 49152")] {
        machine.write(program, script);
        std::fs::set_permissions(machine.home.path(program), std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    machine.set("PATH", machine.home.path("bin").display());
    // A script cannot be run while another test's child, forked just then, still has it open.
    let status = crate::support::wait_for("the GPU", || {
        Some(machine.status(&["--backend", "apple"]))
            .filter(|status| status["devices"][0]["total_bytes"] == 48 * GIB)
    });
    let gpu = &status["devices"][0];
    assert_eq!(
        fields(gpu, "backend name unified used_bytes utilization_percent"),
        json!(["apple", "Apple M2", true, 9 * GIB, 64])
    );
    assert_eq!(fields(&gpu["processes"][0], "name used_bytes"), json!(["python", null]));
}

#[test]
fn a_back_end_that_finds_nothing_says_so() {
    let status = Machine::new().status(&["--backend", "amd"]);
    assert_eq!(status["devices"][0]["backend"], "cpu");
    assert!(status["warnings"][0].as_str().unwrap().contains("no amd device"));
}
