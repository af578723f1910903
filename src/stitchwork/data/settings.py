"""The `data` section of a config."""

from typing import Literal

from stitchwork.data.augment import Augment
from stitchwork.data.cache import Cache
from stitchwork.errors import require, suggest
from stitchwork.images.preprocessing import ResizeRule
from stitchwork.tasks import Task
from stitchwork.tasks.cells import names_from_config


class DataSettings:
    """Checked as far as they can be without reading anything."""

    def __init__(
        self,
        tasks: dict[str, Task],
        table: str | dict[str, str] | None = None,
        folder: str | None = None,
        image: str = "image",
        root: str | None = None,
        split: str | None = "split",
        group: str | None = None,
        missing: list[str | int | float] | None = None,
        drop: list[Literal["unusable", "leaked"]] | None = None,
        val_share: float = 0.15,
        test_share: float = 0.15,
        split_seed: int = 0,
        split_from: str | None = None,
        size: int | tuple[int, int] | None = None,
        resize: ResizeRule = "stretch",
        value_range: tuple[float, float] | None = None,
        augment: Augment | None = Augment(),  # noqa: B008 - the parser reads the defaults off it
        oversample: list[str] | None = None,
        oversample_strength: float = 1.0,
        batch_size: int = 32,
        workers: int | None = None,
        views: int | Literal["fresh"] | None = None,
        cache_folder: str | None = None,
        cache_gigabytes: float | None = None,
        features: list[str] | None = None,
    ) -> None:
        """
        Args:
            tasks: What to predict, by name: Multiclass, Binary, Multilabel, Ordinal, Regression,
                Segmentation, Depth, Normals, Detection or your own class.
            table: A table with one row per photo, or one such table for each of train, val and test.
            folder: Instead of a table, one folder per class, optionally inside train, val and test folders.
            image: The column of file names, or a pattern such as "leaf/{id}.jpg".
            root: The folder that file names start from. Default: the table's.
            split: The column of train, val and test. Without one, the split is generated.
            group: A column whose rows must stay in one split, such as a patient or a house.
            missing: Cells that mean "not labelled", as an empty one does, such as NA or -1.
            drop: Rows to leave out: those with an `unusable` photo, and training photos `leaked` into another split.
            val_share: The share of a generated split that is for validation.
            test_share: The share of a generated split that is for testing.
            split_seed: Seeds a generated split, so that runs with different training seeds share it.
            split_from: A checkpoint whose split to reuse.
            size: Height and width of the network's input. Default: the backbone's own.
            resize: How other shapes reach that size: stretch them, pad them, or crop their middle.
            value_range: Black and white in photos of more than 8 bits. Default: from the training photos.
            augment: Random changes to training photos; null for none.
            oversample: Tasks whose rare classes are drawn more often in training.
            oversample_strength: 1 draws all classes equally often; 0.5 goes halfway there.
            batch_size: Rows per optimiser step, over all devices and accumulation together.
            workers: Loading processes per device. Default: chosen from the hardware.
            views: How many augmented views of a photo training goes round, keeping the frozen stages' output for each.
                `fresh` augments anew at every draw. Default: 7 for every 10 epochs, if most layers are frozen.
            cache_folder: Where resized photos and that output are kept. Default: the user's cache folder.
            cache_gigabytes: The most that is kept there, by all runs together. Default: 20.
            features: Numeric columns to learn from in place of photos, by name or by a pattern such as pixel_*.
        """
        super().__init__()
        require((table is None) != (folder is None), "data: give either `table` or `folder`.")
        require(tasks, "data.tasks is empty. Name a label column and its kind, such as `species: Multiclass`.")
        require(not folder or len(tasks) == 1, "data.folder gives one label per photo. For more tasks, use a table.")
        require(not (folder and group), "data.group names a column, so it needs a table.")
        require(not (folder and features), "data.features names columns, so it needs a table.")
        on_photos = [name for name, task in tasks.items() if task.reads_maps]
        require(not (features and on_photos), f"data.features gives no photos, which the tasks {on_photos} need.")
        require(batch_size > 0, f"data.batch_size must be 1 or more, but is {batch_size}.")
        require(not isinstance(views, int) or views > 0, f"data.views must be 1 or more, or `fresh`, but is {views}.")
        require(0 <= oversample_strength <= 1, "data.oversample_strength must be from 0 to 1.")
        require(
            val_share > 0 and test_share >= 0 and val_share + test_share < 1,
            "data.val_share must be above 0, and leave, with data.test_share, some rows for training.",
        )
        for name in oversample or []:
            require(name in tasks, f"data.oversample: there is no task {name!r}. {suggest(name, tasks)}")
        self.tasks = list(tasks.values())
        self.table, self.folder, self.image, self.root = table, folder, image, root
        self.split, self.group, self.split_from = split, group, split_from
        self.val_share, self.test_share, self.split_seed = val_share, test_share, split_seed
        self.size = (size, size) if isinstance(size, int) else size and (size[0], size[1])
        require(not self.size or min(self.size) > 0, f"data.size must be above 0, but is {size}.")
        require(not value_range or value_range[0] < value_range[1], "data.value_range must be [black, white], rising.")
        self.value_range = value_range and (value_range[0], value_range[1])
        self.missing, self.drop = names_from_config(missing or []), drop or []
        self.features, self.unit = features, "rows" if features else "photos"
        self.resize, self.augment = resize, None if features else augment
        self.oversample, self.oversample_strength = oversample or [], oversample_strength
        self.batch_size, self.workers = batch_size, (workers or 0) if features else workers
        self.views, self.cache = views, Cache(cache_folder, cache_gigabytes)
