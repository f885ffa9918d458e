//! The 512-bit form of each 256-bit instruction that both widths use alike.

use iced_x86::Code::{self, *};

/// Any other instruction is left as it is, and fails to encode if it is then given a 512-bit register.
pub fn widened(code: Code) -> Code {
    match code {
        VEX_Vmovaps_ymm_ymmm256 => EVEX_Vmovaps_zmm_k1z_zmmm512,
        VEX_Vmovaps_ymmm256_ymm => EVEX_Vmovaps_zmmm512_k1z_zmm,
        VEX_Vmovups_ymm_ymmm256 => EVEX_Vmovups_zmm_k1z_zmmm512,
        VEX_Vmovups_ymmm256_ymm => EVEX_Vmovups_zmmm512_k1z_zmm,
        VEX_Vbroadcastss_ymm_m32 | VEX_Vbroadcastss_ymm_xmm => EVEX_Vbroadcastss_zmm_k1z_xmmm32,
        VEX_Vpbroadcastw_ymm_xmmm16 => EVEX_Vpbroadcastw_zmm_k1z_xmmm16,
        VEX_Vpermilps_ymm_ymmm256_imm8 => EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8,

        VEX_Vpmovzxbd_ymm_xmmm64 => EVEX_Vpmovzxbd_zmm_k1z_xmmm128,
        VEX_Vpmovsxbd_ymm_xmmm64 => EVEX_Vpmovsxbd_zmm_k1z_xmmm128,
        VEX_Vpmovzxwd_ymm_xmmm128 => EVEX_Vpmovzxwd_zmm_k1z_ymmm256,
        VEX_Vpmovsxwd_ymm_xmmm128 => EVEX_Vpmovsxwd_zmm_k1z_ymmm256,
        VEX_Vcvtph2ps_ymm_xmmm128 => EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae,
        VEX_Vcvtdq2ps_ymm_ymmm256 => EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er,
        VEX_Vcvtps2dq_ymm_ymmm256 => EVEX_Vcvtps2dq_zmm_k1z_zmmm512b32_er,
        VEX_Vcvttps2dq_ymm_ymmm256 => EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae,
        VEX_Vcvtsi2ss_xmm_xmm_rm64 => EVEX_Vcvtsi2ss_xmm_xmm_rm64_er,

        VEX_Vaddps_ymm_ymm_ymmm256 => EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vsubps_ymm_ymm_ymmm256 => EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vmulps_ymm_ymm_ymmm256 => EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vdivps_ymm_ymm_ymmm256 => EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vminps_ymm_ymm_ymmm256 => EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae,
        VEX_Vmaxps_ymm_ymm_ymmm256 => EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae,
        VEX_Vsqrtps_ymm_ymmm256 => EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er,
        VEX_Vroundps_ymm_ymmm256_imm8 => EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae,
        VEX_Vfmadd213ps_ymm_ymm_ymmm256 => EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfmadd231ps_ymm_ymm_ymmm256 => EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vxorps_ymm_ymm_ymmm256 => EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32,

        VEX_Vpaddd_ymm_ymm_ymmm256 => EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpsubd_ymm_ymm_ymmm256 => EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpmulld_ymm_ymm_ymmm256 => EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpslld_ymm_ymm_imm8 => EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8,
        VEX_Vpmaddwd_ymm_ymm_ymmm256 => EVEX_Vpmaddwd_zmm_k1z_zmm_zmmm512,
        VEX_Vpmaddubsw_ymm_ymm_ymmm256 => EVEX_Vpmaddubsw_zmm_k1z_zmm_zmmm512,
        EVEX_Vpdpwssd_ymm_k1z_ymm_ymmm256b32 => EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32,
        EVEX_Vpdpbusd_ymm_k1z_ymm_ymmm256b32 => EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32,
        other => other,
    }
}
