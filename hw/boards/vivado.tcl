cd [file dirname [file normalize [info script]]]
file delete amaranet.bit amaranet.hwh timing.json

proc add_ip {ip name} {
    create_bd_cell -type ip -vlnv [get_property VLNV [get_ipdefs xilinx.com:ip:${ip}:*]] $name
}
proc connect {driver args} {
    foreach load $args { connect_bd_net [get_bd_pins $driver] [get_bd_pins $load] }
}
proc add_bridge {name master slave} {
    add_ip smartconnect $name
    set_property -dict {CONFIG.NUM_SI 1 CONFIG.NUM_MI 1} [get_bd_cells $name]
    connect_bd_intf_net [get_bd_intf_pins $master] [get_bd_intf_pins $name/S00_AXI]
    connect_bd_intf_net [get_bd_intf_pins $name/M00_AXI] [get_bd_intf_pins $slave]
    connect ps/$::clock $name/aclk
    connect resets/peripheral_aresetn $name/aresetn
}
proc fail {reason} {
    puts "ERROR: $reason"
    exit 1
}

create_project -force amaranet vivado -part $part
add_files -norecurse amaranet.v
update_compile_order -fileset sources_1

# The block design: the processing system and the accelerator, on one clock, with a bridge on each bus.
create_bd_design system
add_ip $ps_ip ps
set_property -dict $ps_settings [get_bd_cells ps]
foreach port $external_ports { make_bd_intf_pins_external [get_bd_intf_pins ps/$port] }
create_bd_cell -type module -reference amaranet accelerator
add_ip proc_sys_reset resets
connect ps/$clock ps/$control_clock resets/slowest_sync_clk accelerator/aclk
connect ps/$reset resets/ext_reset_in
connect resets/peripheral_aresetn accelerator/aresetn
connect accelerator/irq ps/$interrupt

add_bridge s_axi_bridge ps/$control_bus accelerator/s_axi
assign_bd_address -offset $register_address -range 4K \
    -target_address_space [get_bd_addr_spaces ps/Data] [get_bd_addr_segs accelerator/s_axi/reg0]
foreach {master bus bus_clock segment} $memory_ports {
    add_bridge ${master}_bridge accelerator/$master ps/$bus
    connect ps/$clock ps/$bus_clock
    assign_bd_address -target_address_space [get_bd_addr_spaces accelerator/$master] [get_bd_addr_segs ps/$segment]
}
validate_bd_design
save_bd_design
set clock_mhz [expr {[get_property CONFIG.FREQ_HZ [get_bd_pins ps/$clock]] / 1e6}]

generate_target all [get_files system.bd]
add_files -norecurse [make_wrapper -top -files [get_files system.bd]]
set_property top system_wrapper [current_fileset]
launch_runs impl_1 -to_step write_bitstream -jobs 4
wait_on_run impl_1
if {[get_property PROGRESS [get_runs impl_1]] ne "100%"} {
    fail "the design could not be built; its logs are in vivado/amaranet.runs"
}

# Vivado writes a bitstream even when it misses timing. That one is not handed on.
open_run impl_1
report_utilization -hierarchical -file utilisation.txt
report_timing_summary -file timing.txt
set setup_slack [get_property SLACK [get_timing_paths -setup -max_paths 1]]
set hold_slack [get_property SLACK [get_timing_paths -hold -max_paths 1]]
if {$setup_slack < 0 || $hold_slack < 0} {
    fail "timing is not met at $clock_mhz MHz (slack: setup $setup_slack ns, hold $hold_slack ns); lower clock_mhz"
}

set report [open timing.json w]
puts $report [format {{"clock_mhz": %.3f, "slack_ns": %.3f}} $clock_mhz $setup_slack]
close $report
file copy vivado/amaranet.gen/sources_1/bd/system/hw_handoff/system.hwh amaranet.hwh
file copy vivado/amaranet.runs/impl_1/system_wrapper.bit amaranet.bit
