use super::{assert_same_losses, fixture};
use crate::common::device;
use rushlight::prelude::*;

struct UNet {
    down: Sequential,
    bottom: Sequential,
    up: ConvTranspose3d,
    merge: Sequential,
    head: Conv3d,
}
module!(UNet { down, bottom, up, merge, head });

fn block(inputs: usize, outputs: usize, device: &Device) -> Result<Sequential> {
    let conv = Conv3d::builder(inputs, outputs, 3).same_padding().bias(false).build(device)?;
    Ok(Sequential::new().push(conv).push(BatchNorm::new(outputs, device)?).push(Relu))
}

impl UNet {
    fn new(device: &Device) -> Result<UNet> {
        Ok(UNet {
            down: block(1, 4, device)?,
            bottom: block(4, 8, device)?,
            up: ConvTranspose3d::builder(8, 4, 2).stride(2).build(device)?,
            merge: block(8, 4, device)?,
            head: Conv3d::new(4, 3, 1, device)?,
        })
    }
}

impl Layer for UNet {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let skip = self.down.forward(x)?;
        let coarse = self.bottom.forward(&skip.max_pool3d(2)?)?;
        let joined = Tensor::cat([&skip, &self.up.forward(&coarse)?], 1)?;
        self.head.forward(&self.merge.forward(&joined)?)
    }
}

#[test]
fn a_3d_unet_learns_voxel_labels_as_in_pytorch() -> Result<()> {
    let (device, recorded) = (device(), fixture("unet")?);
    let (volumes, labels) = (recorded.get("volumes", &device)?, recorded.get("labels", &device)?);
    assert_eq!(labels.dtype(), DType::I64);
    for compiled in [false, true] {
        let model = build_and_load(&recorded.part("model"), || UNet::new(&device))?;
        let optimizer = Sgd::builder().momentum(0.9).build(model.parameters(), 0.3)?;
        let loss = || model.forward(&volumes)?.cross_entropy(&labels);
        assert_same_losses(&recorded, &device, compiled, optimizer, loss)?;
    }
    Ok(())
}
