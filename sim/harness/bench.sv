// The accelerator with the C++ memory on its AXI master. With OWN_CLOCK, the clock is made here: a clock driven from
// Python would take most of a cocotb run's time. WATCHED adds what the debugger needs.
module bench #(parameter BUS_BYTES = 8) (
`ifndef OWN_CLOCK
    input logic aclk,
`endif
`ifdef WATCHED
    input logic [8*48-1:0] layer,
    input longint origin,
    output longint cycle,
`endif
    input logic aresetn,
    input logic [63:0] model,
    input logic [7:0] s_axi_awaddr,
    input logic [2:0] s_axi_awprot,
    input logic s_axi_awvalid,
    output logic s_axi_awready,
    input logic [31:0] s_axi_wdata,
    input logic [3:0] s_axi_wstrb,
    input logic s_axi_wvalid,
    output logic s_axi_wready,
    output logic [1:0] s_axi_bresp,
    output logic s_axi_bvalid,
    input logic s_axi_bready,
    input logic [7:0] s_axi_araddr,
    input logic [2:0] s_axi_arprot,
    input logic s_axi_arvalid,
    output logic s_axi_arready,
    output logic [31:0] s_axi_rdata,
    output logic [1:0] s_axi_rresp,
    output logic s_axi_rvalid,
    input logic s_axi_rready,
    output logic irq
);
`ifdef OWN_CLOCK
    logic aclk = 0;
    always #5 aclk = ~aclk;
`endif

`systemc_imp_header
#include "fast_signs.h"
`verilog

    import "DPI-C" function int unsigned amaranet_clock(
        input longint unsigned handle, input int unsigned flags, probe, araddr, awaddr,
        input longint unsigned wdata_low, wdata_high, output longint unsigned rdata_low, rdata_high);

    logic [11:0] probe;
    logic [31:0] m_axi_araddr, m_axi_awaddr;
    logic [7:0] m_axi_arlen, m_axi_awlen;
    logic [8*BUS_BYTES-1:0] m_axi_rdata, m_axi_wdata;
    logic m_axi_arvalid, m_axi_awvalid, m_axi_rready, m_axi_wvalid, m_axi_wlast, m_axi_bready;
    logic m_axi_arready, m_axi_awready, m_axi_wready, m_axi_rvalid, m_axi_rlast, m_axi_bvalid;
    logic read_error, write_error;

    amaranet accelerator (
        .m_axi_rid(1'b0), .m_axi_rresp({read_error, 1'b0}), .m_axi_bid(1'b0), .m_axi_bresp({write_error, 1'b0}),
        .m_axi_arid(), .m_axi_arsize(), .m_axi_arburst(), .m_axi_arlock(), .m_axi_arcache(), .m_axi_arprot(),
        .m_axi_awid(), .m_axi_awsize(), .m_axi_awburst(), .m_axi_awlock(), .m_axi_awcache(), .m_axi_awprot(),
        .m_axi_wstrb(), .*);

    always @(posedge aclk) begin : memory
        longint unsigned low, high;
        int unsigned pins;
        pins = amaranet_clock(
            model,
            {m_axi_awlen, m_axi_arlen, 7'b0, m_axi_bready, m_axi_wlast, m_axi_wvalid, m_axi_rready, m_axi_awvalid,
             m_axi_arvalid, irq, s_axi_wvalid & s_axi_wready, aresetn},
            32'(probe), m_axi_araddr, m_axi_awaddr, 64'(m_axi_wdata), 64'(m_axi_wdata >> 64), low, high);
        {write_error, m_axi_bvalid, read_error, m_axi_rlast, m_axi_rvalid, m_axi_wready, m_axi_awready, m_axi_arready}
            <= pins[7:0];
        m_axi_rdata <= (8 * BUS_BYTES)'({high, low});
    end

`ifdef WATCHED
`include "taps.svh"
`endif
endmodule
