<annotation>
<filename>train02.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>red</name><bndbox><xmin>19</xmin><ymin>14</ymin><xmax>57</xmax><ymax>55</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>67</xmin><ymin>19</ymin><xmax>105</xmax><ymax>57</ymax></bndbox></object>
</annotation>
